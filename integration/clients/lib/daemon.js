// Starts the binary under test.
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { serve } from "./serve.js";

export const binary = process.env.BINARY_UNDER_TEST;

/** The tests call every tool on this machine, whose listeners are not theirs to connect to. */
const NO_HANDSHAKES = "--no-local-handshakes";

/** An endpoint is `{url, headers}` or, like this one, `{command, args}`. */
export const stdio = { command: binary, args: ["mcp", NO_HANDSHAKES] };

/** Serves on a free port until the test file ends. `env` points a command at this daemon's state, not the user's. */
export async function startDaemon() {
  const home = mkdtempSync(join(tmpdir(), "fleetmind-clients-"));
  const env = { PATH: process.env.PATH, HOME: home, FLEETMIND_STATE_DIR: home };
  const { child, closed, log, url } = await serve([binary, "serve", "--port", "0", NO_HANDSHAKES], env);
  after(async () => {
    child.kill();
    const [code, signal] = await closed;
    rmSync(home, { recursive: true });
    if (code !== 0) throw new Error(`the daemon ended with ${code ?? signal}:\n${log().slice(-4000)}`);
  });

  const token = readFileSync(join(home, "token"), "utf8").trim();
  return { env, http: { url, headers: { Authorization: `Bearer ${token}` } } };
}
