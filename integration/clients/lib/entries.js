// Reads what `fleetmind client-config` prints, as each client would.
import { parse as parseToml } from "smol-toml";

// Where each client looks for its servers and their headers, and the `type` that it needs for HTTP.
const usual = { parse: JSON.parse, servers: "mcpServers", headers: "headers" };
export const formats = {
  "claude-code": { ...usual, httpType: "http" },
  "claude-desktop": { ...usual, stdioOnly: true },
  vscode: { ...usual, servers: "servers", httpType: "http" },
  cursor: usual,
  codex: { parse: parseToml, servers: "mcp_servers", headers: "http_headers" },
  "gemini-cli": { ...usual, httpType: "http" },
};

/** The entry, and the endpoint that an SDK takes for it. */
export function readEntry(client, printed) {
  const format = formats[client];
  const entry = format.parse(printed)[format.servers].fleetmind;
  const endpoint = entry.url
    ? { url: entry.url, headers: { ...entry[format.headers] } }
    : { command: entry.command, args: entry.args, env: { ...entry.env } };
  return { entry, endpoint };
}
