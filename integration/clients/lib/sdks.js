// The official SDKs behind one interface, so that the same assertions judge them all.
// `connect(endpoint)` resolves to `{version, instructions, listTools(), callTool(name, args), close()}`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import * as v2 from "@modelcontextprotocol/client";
import * as v2Stdio from "@modelcontextprotocol/client/stdio";
import * as v1 from "@modelcontextprotocol/sdk/client/index.js";
import * as v1Stdio from "@modelcontextprotocol/sdk/client/stdio.js";
import * as v1Http from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { local } from "./programs.js";

export const LEGACY = "2025-11-25";
export const MODERN = "2026-07-28";

const typescript = (sdk, options) => async (endpoint) => {
  const transport = endpoint.url
    ? new sdk.StreamableHTTPClientTransport(new URL(endpoint.url), { requestInit: { headers: endpoint.headers } })
    : new sdk.StdioClientTransport({ ...endpoint, stderr: "ignore" });
  // v1 tells the negotiated version only to a transport that has this method, and its stdio transport has none.
  let version;
  const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (negotiated) => {
    version = negotiated;
    setProtocolVersion?.(negotiated);
  };
  const client = new sdk.Client({ name: "fleetmind-tests", version: "1" }, options);
  await client.connect(transport);
  return {
    version,
    instructions: client.getInstructions(),
    listTools: async () => (await client.listTools()).tools,
    callTool: (name, args) => client.callTool({ name, arguments: args }),
    close: () => client.close(),
  };
};

const python = (venv, mode) => async (endpoint) => {
  const args = [local("python/bridge.py"), mode, JSON.stringify(endpoint)];
  const child = spawn(join(process.env.VENVS_DIR, venv, "bin/python"), args, { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(child, "close");
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const receive = async () => {
    const { value, done } = await lines.next();
    if (done) throw new Error("the Python client ended early; its traceback is above");
    const { result, error } = JSON.parse(value);
    if (error) throw Object.assign(new Error(error.message), { code: error.code });
    return result;
  };
  const ask = (method, ...args) => {
    child.stdin.write(`${JSON.stringify([method, ...args])}\n`);
    return receive();
  };
  return {
    ...(await receive()),
    listTools: async () => (await ask("list_tools")).tools,
    callTool: (name, args) => ask("call_tool", name, args),
    close: async () => {
      child.stdin.end();
      const [code, signal] = await closed;
      if (code !== 0) throw new Error(`the Python client ended with ${code ?? signal}`);
    },
  };
};

const typescript1 = { ...v1, ...v1Http, ...v1Stdio };
const typescript2 = { ...v2, ...v2Stdio };
const pinned = { versionNegotiation: { mode: { pin: MODERN } } };

export const sdks = {
  "TypeScript v1": { version: LEGACY, connect: typescript(typescript1) },
  "TypeScript v2, legacy": { version: LEGACY, connect: typescript(typescript2) },
  "TypeScript v2, modern": { version: MODERN, connect: typescript(typescript2, pinned) },
  "Python 1": { version: LEGACY, connect: python("mcp1", "v1") },
  "Python 2, legacy": { version: LEGACY, connect: python("mcp2", "legacy") },
  // "auto" would fall back to a legacy revision, which the expected version catches.
  "Python 2, modern": { version: MODERN, connect: python("mcp2", "auto") },
};

/** Connects for the length of the test `t`. */
export async function connect(t, sdk, endpoint) {
  const client = await sdk.connect(endpoint);
  t.after(() => client.close());
  return client;
}
