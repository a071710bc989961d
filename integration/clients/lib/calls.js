// Calls a listed tool in each way that it offers, and judges the answers.
//
// tools.json holds, by tool name, what tools/list cannot say:
//   arguments   sent with every call; a tool with required arguments must have them here
//   mayFail     a regular expression; an isError text that matches it means that this host lacks the tool's source
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { local } from "./programs.js";

export const hints = JSON.parse(readFileSync(local("tools.json"), "utf8"));

function onlyText({ content }) {
  assert.deepEqual(
    content.map((block) => block.type),
    ["text"],
  );
  return content[0].text;
}

/** Returns the structured content of a result that must be a success. */
export function success(result) {
  assert.ok(!result.isError, `the call failed: ${JSON.stringify(result.content)}`);
  assert.deepEqual(JSON.parse(onlyText(result)), result.structuredContent);
  return result.structuredContent;
}

/** Returns the text of a result that must be a tool error. */
export function failure(result) {
  assert.equal(result.isError, true);
  assert.equal(result.structuredContent, undefined);
  return onlyText(result);
}

/** Groups by the first text column, and aggregates the first numeric one if there is any. */
function grouping(tool) {
  const columns = Object.entries(tool.outputSchema.properties.rows.items.properties);
  const first = (...types) => columns.find(([, schema]) => types.includes(schema.type))?.[0];
  const number = first("integer", "number");
  return { group_by: [first("string")], ...(number && { fields: [`max(${number})`, `avg(${number})`] }) };
}

/** The SDK validates each success against the output schema, and throws if it does not conform. */
export async function exercise(t, client, tool) {
  const { arguments: own = {}, mayFail } = hints[tool.name] ?? {};
  const missing = (tool.inputSchema.required ?? []).filter((name) => !(name in own));
  assert.deepEqual(missing, [], `add the required arguments of ${tool.name} to tools.json`);
  assert.ok(tool.outputSchema, "without an output schema, nothing would be validated");
  const call = (query) => client.callTool(tool.name, { ...own, ...query });

  const plain = await call();
  if (plain.isError && mayFail) {
    assert.match(failure(plain), new RegExp(mayFail));
    return t.skip("this host lacks the source");
  }
  success(plain);
  if (!tool.inputSchema.properties.group_by) return;

  success(await call({ fields: ["*"] }));
  const { rows, matched } = success(await call(grouping(tool)));
  assert.equal(rows.length > 0, matched > 0);
  for (const row of rows) assert.ok(row.count >= 1, `a group has no count: ${JSON.stringify(row)}`);
}
