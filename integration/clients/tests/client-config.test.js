// What `fleetmind client-config` prints is enough, as it stands, to connect and call a tool.
import assert from "node:assert/strict";
import { hostname } from "node:os";
import { test } from "node:test";
import { parse as parseToml } from "smol-toml";
import { success } from "../lib/calls.js";
import { binary, startDaemon } from "../lib/daemon.js";
import { run } from "../lib/programs.js";
import { connect, sdks } from "../lib/sdks.js";

// Where each client looks for its servers and their headers, and the `type` that it needs for HTTP.
const usual = { parse: JSON.parse, servers: "mcpServers", headers: "headers" };
const formats = {
  "claude-code": { ...usual, httpType: "http" },
  "claude-desktop": { ...usual, stdioOnly: true },
  vscode: { ...usual, servers: "servers", httpType: "http" },
  cursor: usual,
  codex: { parse: parseToml, servers: "mcp_servers", headers: "http_headers" },
  "gemini-cli": { ...usual, httpType: "http" },
};

const { http, env } = await startDaemon();
const variants = { "--stdio": [], "--port": [new URL(http.url).port] };

for (const [name, format] of Object.entries(formats)) {
  for (const [flag, values] of Object.entries(variants)) {
    test(`client-config ${name} ${flag}`, async (t) => {
      const { stdout } = await run(binary, ["client-config", name, flag, ...values], env);
      const entry = format.parse(stdout)[format.servers].fleetmind;

      let endpoint;
      if (flag === "--stdio" || format.stdioOnly) {
        assert.equal(entry.command, binary);
        endpoint = { command: entry.command, args: entry.args, env: entry.env };
      } else {
        assert.equal(entry.url, http.url);
        assert.equal(entry.type, format.httpType);
        endpoint = { url: entry.url, headers: { ...entry[format.headers] } };
      }
      const client = await connect(t, sdks["TypeScript v1"], endpoint);
      assert.equal(success(await client.callTool("system_info", {})).hostname, hostname());
    });
  }
}
