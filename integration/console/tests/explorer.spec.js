import { dirname } from "node:path";
import { run } from "../../clients/lib/programs.js";
import { expect, goTo, press, signIn, test } from "../lib/fixtures.js";
import { binary, ENVIRONMENT, Fleet } from "../lib/fleet.js";

const result = (page) => page.getByRole("region", { name: "Result" });
const column = (page, at) => result(page).locator(`tbody td:nth-child(${at})`);

async function copied(page, label) {
  await page.context().grantPermissions(["clipboard-read"]);
  await press(page, label);
  return page.evaluate(() => navigator.clipboard.readText());
}

test("a form made from the schema gives a table with human units, at a URL that can be shared", async ({
  page,
  context,
  fleet,
}) => {
  await signIn(page, fleet.link, "#/explore");
  await page.getByLabel("Tool").selectOption("list_mounts");
  await expect(page.getByLabel("all", { exact: true })).not.toBeChecked();
  await press(page, "role=db");
  await page.getByLabel("where").fill("size_bytes > 20MiB\nmount_point ~ ^/s{1,2}rv");
  await page.getByLabel("fields", { exact: true }).fill("node, mount_point, size_bytes, used_percent");
  await press(page, "Run");
  const cells = ["db-1", "/srv/data", "64.0 MiB", "97%"];
  await expect(result(page).getByRole("cell")).toHaveText(cells);

  const other = await context.newPage();
  await other.goto(await copied(page, "Copy link"));
  await expect(result(other).getByRole("cell")).toHaveText(cells);
  await expect(other.getByLabel("where")).toHaveValue("size_bytes > 20MiB\nmount_point ~ ^/s{1,2}rv");
  await page.goBack();
  await expect(page.getByLabel("where")).toHaveValue("");
});

test("a cut table says so, pages, and is sorted at the source", async ({ page, fleet }) => {
  await signIn(page, fleet.link, '#/explore/list_systemd_units?args={"limit":3,"fields":["unit"]}');
  await expect(result(page)).toContainText(/Truncated: 3 of \d+ rows are shown/);
  const units = async (args) =>
    (await fleet.web.call("list_systemd_units", { limit: 3, ...args })).rows.map(({ unit }) => unit);
  await press(page, "unit");
  await expect(column(page, 1)).toHaveText(await units({ sort: "unit" }));
  await page.keyboard.press("Enter");
  await expect(column(page, 1)).toHaveText(await units({ sort: "-unit" }));
  await expect(page.getByRole("columnheader")).toHaveAttribute("aria-sort", "descending");
  await page.getByRole("link", { name: "Next page" }).click();
  await expect(column(page, 1)).toHaveText(await units({ sort: "-unit", offset: 3 }));
});

test("one node's own result is sorted at the source too", async ({ page, fleet }) => {
  const args = { limit: 3, fields: ["unit"] };
  await signIn(page, fleet.link, `#/explore/list_systemd_units?node=db-1&merge=no&args=${JSON.stringify(args)}`);
  await press(page, "unit");
  const { rows } = await fleet.db.call("list_systemd_units", { ...args, sort: "unit" });
  await expect(column(page, 1)).toHaveText(rows.map(({ unit }) => unit));
});

test("a tool that takes no sort is sorted in the page, by value and not by text", async ({ page, fleet }) => {
  await signIn(page, fleet.link, "#/explore/boot_critical_chain?node=db-1&merge=no");
  const { rows } = await fleet.db.call("boot_critical_chain");
  await press(page, "init_seconds");
  const timed = rows.filter((row) => row.init_seconds).sort((a, b) => b.init_seconds - a.init_seconds);
  await expect(column(page, 1).first()).toHaveText(timed[0].unit);
  expect((await column(page, 1).allTextContents()).slice(0, timed.length)).toEqual(timed.map(({ unit }) => unit));
});

test("the copied commands run in a shell, whatever the arguments hold", async ({ page, fleet }) => {
  const message = `it's $(echo no) \`echo no\` "q" \\ ; ! é`;
  await fleet.db.lab.logError(message);
  await signIn(page, fleet.link, "#/explore/read_journal?node=db-1");
  await page.getByLabel("where").fill(`message = ${message}`);
  await press(page, "Run");
  await expect(result(page)).toContainText("1 of 1 node answered");
  await expect(result(page).locator("tbody tr")).toHaveCount(1);
  const env = { ...ENVIRONMENT, PATH: `${dirname(binary)}:${process.env.PATH}` };
  for (const [label, content] of [
    ["Copy as CLI", (json) => json],
    ["Copy as curl", (json) => json.result.structuredContent],
  ]) {
    const command = await copied(page, label);
    expect(command).not.toContain(fleet.clientToken);
    const { stdout } = await run("sh", ["-c", command], env);
    expect(content(JSON.parse(stdout)).rows.map((row) => row.message)).toEqual([message]);
  }
});

test("every tool has a form, and runs from it", async ({ page, fleet }) => {
  await signIn(page, fleet.link, "#/explore/system_info?node=*");
  const tools = await page
    .getByLabel("Tool")
    .locator("option")
    .evaluateAll((options) => options.map(({ value }) => value));
  expect(tools.length).toBeGreaterThan(20);
  for (const tool of tools) {
    await goTo(page, `#/explore/${tool}`);
    await expect(page.getByLabel("Tool")).toHaveValue(tool);
    const required = page.getByLabel("(required)");
    if (await required.count()) {
      await required.fill({ get_process: "1", unit_status: "dbus" }[tool] ?? "/");
      await page.keyboard.press("Enter");
    }
    await expect(result(page).getByRole("button", { name: "Copy JSON" }), tool).toBeVisible();
  }
});

test("a switch that is on by default shows so, and can be turned off", async ({ page, fleet }) => {
  await signIn(page, fleet.link, "#/explore/check_targets");
  await expect(page.getByLabel("discover")).toBeChecked();
  await page.getByLabel("discover").uncheck();
  const asked = page.waitForRequest((request) => request.postData()?.includes('"discover":false'));
  await press(page, "Run");
  await asked;
  await page.reload();
  await expect(page.getByLabel("discover")).not.toBeChecked();
});

test("an overview's suggestions are links that make those calls, on the same node", async ({ page, fleet }) => {
  await signIn(page, fleet.link, '#/explore/host_overview?node=*&args={"wait_seconds":8}');
  const suggestions = result(page).getByRole("list", { name: "Calls worth making next" }).getByRole("listitem");
  await suggestions.filter({ hasText: "db-1 is not OK" }).getByRole("link", { name: "host_overview" }).click();
  await expect(page.getByLabel("Merge into one table")).not.toBeChecked();
  await page.getByLabel("wait_seconds").fill("8");
  await press(page, "Run");
  await suggestions.filter({ hasText: "/srv/data" }).getByRole("link", { name: "disk_usage" }).click();
  await expect(result(page).getByRole("row", { name: /\/srv\/data\/wal/ })).toContainText("62.0 MiB");
});

test("bad input and bad links get the reason, and what was typed stays", async ({ page, fleet }) => {
  await signIn(page, fleet.link, "#/explore/list_processes");
  await page.getByLabel("where").fill("rss_byte > 1");
  await page.keyboard.press("Control+Enter");
  await expect(page.getByRole("alert")).toContainText("rss_bytes");
  await expect(page.getByLabel("where")).toHaveValue("rss_byte > 1");
  for (const [route, reason] of [
    ["list_mounts?args={", "damaged"],
    ["list_mounts?args=[]", "damaged"],
    ["list_mounts?node=wbe-1", "did you mean web-1"],
    ["reboot", "no such tool"],
    [encodeURIComponent("a\u202eb\u2028"), "a\\u202eb\\u2028"],
  ]) {
    await goTo(page, `#/explore/${route}`);
    await expect(page.getByRole("alert")).toContainText(reason);
  }
});

test("what could not be read is shown, and never as none or zero", async ({ page, own }, info) => {
  const emptyRoot = dirname(info.outputPath("nothing"));
  const node = await own(new Fleet(["--host-root", emptyRoot])).start("blind");
  await signIn(page, await node.link(), "#/explore/list_mounts");
  await expect(result(page)).toContainText(/Could not be read.*No rows could be shown/);
  await goTo(page, "#/node/blind");
  await expect(page.getByRole("img", { name: "Memory in use: unknown" })).toHaveText("?");
  await expect(page.getByRole("region", { name: "Failed units" })).toContainText("Could not be read");
  await expect(page.getByText("Loading…")).toHaveCount(0);
  await expect(page.getByText("No unit has failed")).toBeHidden();
  await expect(page.getByRole("meter")).toHaveCount(0);
  await expect(page.locator(".roster .badge")).toHaveText("ERROR");
});
