// The Inspector's lint for schemas that some clients or models refuse.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startDaemon } from "../lib/daemon.js";
import { local, run } from "../lib/programs.js";
import { startProxy } from "../lib/proxy.js";

const { http, env } = await startDaemon();

function lint(url, era) {
  const options = [
    "--stored-auth-only",
    "--protocol-era",
    era,
    "--method",
    "tools/list",
    "--strict",
    "--format",
    "json",
  ];
  return run(local("node_modules/.bin/mcp-inspector"), ["--cli", url, ...options], env);
}

for (const era of ["modern", "legacy"]) {
  test(`the Inspector finds no fault in the ${era} schemas`, async (t) => {
    const { stdout, stderr } = await lint(await startProxy(t, http), era);
    assert.ok(JSON.parse(stdout).result.tools.length > 0);
    // Warnings do not change the exit status.
    assert.equal(stderr, "");
  });
}

test("the Inspector's warnings would be seen", async (t) => {
  const nullable = (body) => body.replace('"type":"string"', '"type":["string","null"]');
  const { stderr } = await lint(await startProxy(t, http, nullable), "modern");
  assert.match(stderr, /warning/i);
});
