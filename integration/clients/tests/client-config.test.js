// What `fleetmind client-config` prints is enough, as it stands, to connect and call a tool.
import assert from "node:assert/strict";
import { hostname } from "node:os";
import { test } from "node:test";
import { success } from "../lib/calls.js";
import { binary, startDaemon } from "../lib/daemon.js";
import { formats, readEntry } from "../lib/entries.js";
import { run } from "../lib/programs.js";
import { connect, sdks } from "../lib/sdks.js";

const { http, env } = await startDaemon();
const variants = { "--stdio": [], "--port": [new URL(http.url).port] };

for (const [name, format] of Object.entries(formats)) {
  for (const [flag, values] of Object.entries(variants)) {
    test(`client-config ${name} ${flag}`, async (t) => {
      const { stdout } = await run(binary, ["client-config", name, flag, ...values], env);
      const { entry, endpoint } = readEntry(name, stdout);
      if (flag === "--stdio" || format.stdioOnly) {
        assert.equal(entry.command, binary);
      } else {
        assert.equal(entry.url, http.url);
        assert.equal(entry.type, format.httpType);
      }
      const client = await connect(t, sdks["TypeScript v1"], endpoint);
      assert.equal(success(await client.callTool("system_info", {})).hostname, hostname());
    });
  }
}
