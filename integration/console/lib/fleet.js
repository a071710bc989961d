// Real daemons, alone or joined.
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { run } from "../../clients/lib/programs.js";
import { serve } from "../../clients/lib/serve.js";
import { bootLab } from "./lab.js";

export const binary = process.env.BINARY_UNDER_TEST;
export const TOKEN = "a-token-for-the-console-tests";
export const ENVIRONMENT = {
  PATH: process.env.PATH,
  FLEETMIND_TOKEN: TOKEN,
  FLEETMIND_CONFIG: "/dev/null",
  // A test runs every tool on this machine, whose listeners are not its own to connect to.
  FLEETMIND_NO_LOCAL_HANDSHAKES: "true",
};

export class Fleet {
  nodes = [];
  #labs = [];
  #state = mkdtempSync(join(tmpdir(), "fleetmind-console-"));

  /** With no flags, each node is alone. */
  constructor(flags = []) {
    this.flags = flags;
    // A daemon that root starts goes on as another user.
    chmodSync(this.#state, 0o755);
  }

  static mesh(evictionSeconds) {
    return new Fleet(["--fleet", "--heartbeat-seconds", "1", "--eviction-seconds", String(evictionSeconds)]);
  }

  /** `host` is "sick" or "healthy" for a lab of its own; without it, the node observes this machine. */
  async start(name, { host, port = 0, token = TOKEN } = {}) {
    const lab = host && (await bootLab(binary, host === "sick"));
    if (lab) this.#labs.push(lab);
    const seed = this.flags.length && this.nodes[0] ? ["--join-url", this.nodes[0].origin] : [];
    const flags = [
      "--port",
      String(port),
      "--node-name",
      name,
      "--label",
      `role=${name.split("-")[0]}`,
      ...this.flags,
      ...seed,
    ];
    const env = { ...ENVIRONMENT, FLEETMIND_TOKEN: token, FLEETMIND_STATE_DIR: join(this.#state, name) };
    const command = lab
      ? lab.daemon(
          `FLEETMIND_TOKEN=${token}`,
          "FLEETMIND_STATE_DIR=/var/lib/fleetmind",
          "FLEETMIND_CONFIG=/etc/checks.yml",
        )
      : [binary];
    const daemon = await serve([...command, ...flags], env);
    const { origin } = new URL(daemon.url);
    const node = {
      ...daemon,
      name,
      lab,
      origin,
      port: new URL(origin).port,
      link: async () => (await run(binary, ["token", "--url", origin], env)).stdout.trim(),
      call: async (tool, args = {}) =>
        JSON.parse((await run(binary, ["call", "--url", origin, tool, JSON.stringify(args)], env)).stdout),
      order: (...words) => run(binary, ["fleet", ...words, "--url", origin], env),
      end(signal) {
        daemon.child.kill(signal);
        return daemon.closed;
      },
    };
    this.nodes.push(node);
    return node;
  }

  async formed() {
    const alive = async () => (await this.nodes[0].call("list_fleet", { where: "status = alive" })).matched;
    await expect.poll(alive).toBe(this.nodes.length);
  }

  async stop() {
    // A lab takes its daemon with it.
    await Promise.all([
      ...this.#labs.map((lab) => lab.stop()),
      ...this.nodes.map((node) => (node.lab ? node.closed : node.end("SIGKILL"))),
    ]);
    rmSync(this.#state, { recursive: true });
  }
}
