// Each way to reach a node on another machine works by following what FleetMind prints, and shows nothing on the wire.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium, expect } from "@playwright/test";
import { formats, readEntry } from "../../clients/lib/entries.js";
import { local, run } from "../../clients/lib/programs.js";
import { serve } from "../../clients/lib/serve.js";

const TOKEN = "a-token-for-the-remote-tests";
const ADDRESS = "192.0.2.10:8765";
const SECRET = new RegExp(`${TOKEN}|fmc_|Bearer|total_bytes|node_id|fleetmind_executor`);
const binary = process.env.BINARY_UNDER_TEST;
const PATH = `/run/bin:${process.env.PATH}`;
const bash = (script, env) => run("bash", ["-euc", script], { PATH, ...env });

await bash(`mount -t tmpfs none /run; ip link set lo up; ip netns add node; ip -n node link set lo up
  ip link add wire up type veth peer name eth0 netns node; ip addr add 192.0.2.100/24 dev wire
  ip -n node addr add 192.0.2.10/24 dev eth0; ip -n node link set eth0 up`);
mkdirSync("/run/bin");
symlinkSync(binary, "/run/bin/fleetmind");
const settings = { PATH, FLEETMIND_TOKEN: TOKEN, FLEETMIND_CONFIG: "/dev/null" };
const daemon = await serve(["ip", "netns", "exec", "node", binary, "--bind", "0.0.0.0", "--node-name", "far"], {
  ...settings,
  FLEETMIND_STATE_DIR: "/run/state",
});
after(() => daemon.child.kill());

/** An operator's shell, in a home of its own. */
function newShell() {
  const home = mkdtempSync("/run/home-");
  return Object.assign((script, env) => bash(`cd; ${script}`, { ...settings, HOME: home, ...env }), { home });
}

/** The commands in what was printed on stderr. */
const printedSteps = (stderr) => stderr.split("\n").filter((line) => line.startsWith("  "));

/** All that crosses the wire during `action`. */
async function capture(action) {
  const file = join(mkdtempSync("/run/capture-"), "packets");
  const flags = ["-Z", "root", "--immediate-mode", "-U", "-B", "32768", "-i", "wire", "-w", file];
  const tcpdump = spawn("tcpdump", flags, { stdio: ["ignore", "ignore", "pipe"] });
  try {
    await once(tcpdump.stderr, "data");
    await action();
    // Once this is in the file, so is all that came before it.
    await bash(`curl --silent http://${ADDRESS}/healthz?the-end`);
    await expect.poll(() => readFileSync(file, "latin1"), { timeout: 45_000 }).toContain("the-end");
    return readFileSync(file, "latin1");
  } finally {
    tcpdump.kill();
  }
}

async function assertNothingShows(action) {
  const packets = await capture(action);
  assert.ok(packets.includes("\x16\x03\x03"), "no TLS was captured");
  assert.equal(packets.match(SECRET)?.[0], undefined);
}

test("the capture would show a token that was sent in clear", async () => {
  const call = `fleetmind call memory_info --url ${ADDRESS} --allow-plain-http`;
  const packets = await capture(() => assert.rejects(newShell()(call), /in clear: change it/));
  assert.equal(packets.match(SECRET)?.[0], "Bearer");
});

for (const token of ["$FLEETMIND_TOKEN", "$(fleetmind token --client)"]) {
  test(`fleetmind call, with ${token}`, () =>
    assertNothingShows(async () => {
      const { stdout } = await newShell()(
        `FLEETMIND_TOKEN=${token} fleetmind call memory_info --url http://${ADDRESS}`,
      );
      assert.ok(JSON.parse(stdout).total_bytes > 0);
    }));
}

for (const client of Object.keys(formats)) {
  for (const scheme of ["http", "https"]) {
    test(`client-config ${client} --url ${scheme}://`, () =>
      assertNothingShows(async () => {
        const shell = newShell();
        const { stdout, stderr } = await shell(`fleetmind client-config ${client} --url ${scheme}://${ADDRESS}`);
        const { endpoint } = readEntry(client, stdout);
        const steps = printedSteps(stderr);
        if (client === "codex" && endpoint.url) {
          // The SDK stands in for Codex, and knows the same setting under another name.
          steps.push("export NODE_EXTRA_CA_CERTS=$CODEX_CA_CERTIFICATE");
        } else if (client === "claude-desktop") {
          assert.match(stderr, /add NODE_EXTRA_CA_CERTS, with that file's full path, to the entry's env/);
          endpoint.env.NODE_EXTRA_CA_CERTS = join(shell.home, "fleetmind.pem");
          // There npx finds mcp-remote, with no registry.
          endpoint.cwd = local();
        }
        const call = 'unset FLEETMIND_TOKEN; node "$CALL" "$ENDPOINT"';
        const env = { CALL: join(import.meta.dirname, "sdk-call.js"), ENDPOINT: JSON.stringify(endpoint) };
        const called = await shell([...steps, call].join("\n"), env);
        assert.ok(JSON.parse(called.stdout).structuredContent.total_bytes > 0);
      }));
  }
}

test("a scrape of /metrics", () =>
  assertNothingShows(async () => {
    const { stdout } = await newShell()(`fleetmind certificate --url ${ADDRESS} >node.pem
      curl --fail --cacert node.pem -H "Authorization: Bearer $(fleetmind token --client)" https://${ADDRESS}/metrics`);
    assert.match(stdout, /fleetmind_executor_queue_depth/);
  }));

async function inChromium(home, use) {
  const options = { executablePath: process.env.CHROMIUM, env: { PATH, HOME: home }, args: ["--no-proxy-server"] };
  const browser = await chromium.launch(options);
  try {
    await use(await browser.newPage());
  } finally {
    await browser.close();
  }
}

test("the console, by the link that token --url prints", () =>
  assertNothingShows(async () => {
    const shell = newShell();
    const { stdout, stderr } = await shell(`fleetmind token --url http://${ADDRESS}`);
    const link = stdout.trim();
    await inChromium(newShell().home, (page) => assert.rejects(page.goto(link), /ERR_CERT_AUTHORITY_INVALID/));
    await shell(printedSteps(stderr).join("\n"));
    await inChromium(shell.home, async (page) => {
      await page.goto(link);
      await expect(page.locator(".connection")).toHaveText("Live", { timeout: 45_000 });
      await expect(page.getByRole("complementary", { name: "Nodes" })).toContainText("far", { timeout: 45_000 });
    });
  }));

test("an old link to the console in plain HTTP sends no token, and asks for none", async () => {
  const packets = await capture(() =>
    inChromium(newShell().home, async (page) => {
      await page.goto(`http://${ADDRESS}/ui/#token=${TOKEN}`);
      await expect(page.locator("body")).toContainText("fleetmind token --url");
      assert.equal(await page.locator("input, script").count(), 0);
    }),
  );
  assert.equal(packets.match(SECRET)?.[0], undefined);
});
