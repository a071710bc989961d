// The official conformance suite. It fails on any failure or warning outside the baseline, and on a stale entry in it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startDaemon } from "../lib/daemon.js";
import { local, run } from "../lib/programs.js";
import { startProxy } from "../lib/proxy.js";
import { LEGACY, MODERN } from "../lib/sdks.js";

const { http, env } = await startDaemon();

async function conformance(t, ...args) {
  // The suite has no option for sending a token.
  const url = await startProxy(t, http);
  const { stdout } = await run(local("node_modules/.bin/conformance"), ["server", "--url", url, ...args], env);
  return stdout;
}

for (const revision of [MODERN, LEGACY]) {
  test(`conformance to ${revision}`, async (t) => {
    const baseline = local("baselines", `${revision}.yml`);
    const report = await conformance(t, "--requirements", revision, "--expected-failures", baseline);
    assert.match(report, /Baseline check passed/);
  });
}

// The revision's requirements do not score this scenario.
test("conformance of HTTP header validation", async (t) => {
  const report = await conformance(t, "--scenario", "http-header-validation", "--spec-version", MODERN);
  assert.match(report, /Passed: 14\/14, 0 failed, 0 warnings/);
});
