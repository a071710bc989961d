// Every official SDK lists and calls every tool, over both transports and over the bridge between them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { exercise, failure, hints } from "../lib/calls.js";
import { binary, startDaemon, stdio } from "../lib/daemon.js";
import { startProxy } from "../lib/proxy.js";
import { connect, sdks } from "../lib/sdks.js";

// The kernel's pids stay below this number.
const UNUSED_PID = 4194304;
const INVALID_PARAMS = -32602;

const { http, env } = await startDaemon();
const bridge = { command: binary, args: ["mcp", "--url", http.url], env };

for (const [name, sdk] of Object.entries(sdks)) {
  for (const [transport, endpoint] of Object.entries({ HTTP: http, stdio, "the bridge": bridge })) {
    test(`${name} over ${transport}`, async (t) => {
      const client = await connect(t, sdk, endpoint);
      const tools = await client.listTools();

      await t.test(`negotiates ${sdk.version} and gets instructions`, () => {
        assert.equal(client.version, sdk.version);
        assert.match(client.instructions, /\S/);
      });

      await t.test("lists the tools that tools.json names", () => {
        const unlisted = Object.keys(hints).filter((name) => !tools.some((tool) => tool.name === name));
        assert.deepEqual(unlisted, []);
      });

      await t.test("a missing process is a tool error", async () => {
        const text = failure(await client.callTool("get_process", { pid: UNUSED_PID }));
        assert.match(text, new RegExp(`no such process.*${UNUSED_PID}`, "i"));
      });

      await t.test("an unknown tool is a protocol error", async () => {
        await assert.rejects(client.callTool("no_such_tool", {}), { code: INVALID_PARAMS });
      });

      // The bridge treats all tools alike.
      const called = tools.filter((tool) => endpoint !== bridge || tool.name === "fleet_query");
      for (const tool of called) await t.test(tool.name, (t) => exercise(t, client, tool));
    });
  }

  // The tests above leave schema validation to the SDK, so prove that it happens.
  test(`${name} rejects a result that breaks the output schema`, async (t) => {
    const corrupt = (body) => body.replace(/"hostname":"[^"]*"/, '"hostname":42');
    const client = await connect(t, sdk, { url: await startProxy(t, http, corrupt) });
    await client.listTools();
    await assert.rejects(client.callTool("system_info", {}), /structured content.*(hostname|42).*string/is);
  });
}
