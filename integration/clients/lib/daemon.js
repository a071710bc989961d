// Starts the binary under test.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";

export const binary = process.env.BINARY_UNDER_TEST;

/** An endpoint is `{url, headers}` or, like this one, `{command, args}`. */
export const stdio = { command: binary, args: ["mcp"] };

/** Serves on a free port until the test file ends. `env` points a command at this daemon's state, not the user's. */
export async function startDaemon() {
  const home = mkdtempSync(join(tmpdir(), "fleetmind-clients-"));
  const env = { PATH: process.env.PATH, HOME: home, FLEETMIND_STATE_DIR: home };
  const child = spawn(binary, ["serve", "--port", "0"], { env, stdio: ["ignore", "pipe", "pipe"] });
  const closed = once(child, "close");
  let log = "";
  child.stderr.on("data", (chunk) => {
    log += chunk;
  });
  after(async () => {
    child.kill();
    const [code, signal] = await closed;
    rmSync(home, { recursive: true });
    if (code !== 0) throw new Error(`the daemon ended with ${code ?? signal}:\n${log.slice(-4000)}`);
  });

  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), closed.then(() => [""])]);
  const url = line.match(/serving MCP at (\S+)/)?.[1];
  if (!url) throw new Error(`the daemon did not start: ${line}\n${log}`);
  const token = readFileSync(join(home, "token"), "utf8").trim();
  return { env, http: { url, headers: { Authorization: `Bearer ${token}` } } };
}
