import { expect, goTo, rosterRow, signIn, test } from "../lib/fixtures.js";
import { LOG_MARKUP, PROCESS_MARKUP } from "../lib/lab.js";

test("another node's page is drawn through the serving node, and its markup stays text", async ({
  page,
  fleet,
  requests,
}) => {
  const panel = (name) => page.getByRole("region", { name, exact: true });
  await signIn(page, fleet.link);
  await rosterRow(page, "db-1").click();

  await expect(panel("Findings")).toContainText(/backup\.service.*checks? passed/s);
  await expect(page.getByRole("meter", { name: "CPU in use" })).toHaveText(/^\d+%$/);
  const { total_bytes } = await fleet.db.call("memory_info");
  await expect(panel("Memory")).toContainText(`of ${(total_bytes / 2 ** 30).toFixed(1)} GiB`);
  await expect(page.getByRole("meter", { name: "/srv/data" })).toHaveAttribute("aria-valuenow", "97.0");
  await expect(panel("Failed units")).toContainText("Nightly backup");
  await expect(panel("Largest processes").getByRole("cell", { name: PROCESS_MARKUP })).toBeVisible();
  await expect(panel("Errors in the journal").getByRole("cell", { name: LOG_MARKUP })).toBeVisible();
  await expect(page.locator("main").locator("img, script")).toHaveCount(0);

  const { rows } = await fleet.db.call("boot_critical_chain");
  const links = panel("What the boot waited for").getByRole("listitem");
  await expect(links.getByRole("link")).toHaveText(rows.map(({ unit }) => unit).reverse());
  const slow = links.filter({ hasText: "postgresql.service" });
  const [track, mark] = [await slow.locator(".track").boundingBox(), await slow.locator(".track span").boundingBox()];
  const share = rows.find(({ unit }) => unit === "postgresql.service").init_seconds / rows[0].active_at_seconds;
  expect(mark.width / track.width).toBeCloseTo(share, 1);

  expect(new Set(requests.map(({ url }) => url.origin))).toEqual(new Set([fleet.web.origin]));
  await panel("Failed units").getByRole("link", { name: "backup.service" }).click();
  await expect(page.getByRole("region", { name: "Result" })).toContainText("No space left on device");
});

test("what no check calls a fault stands out, with the call that names the culprit", async ({ page, fleet }) => {
  await fleet.web.lab.leak();
  await signIn(page, fleet.link, "#/node/web-1");
  const panel = page.getByRole("region", { name: "What else stands out" });
  await expect(panel.locator(".signs")).toContainText(/perl \(pid \d+\) has not reaped 25 children/);
  await expect(page.getByRole("region", { name: "Findings", exact: true })).toContainText("64 of its 64 descriptors");
  await expect(panel).not.toContainText("64 of its 64 descriptors");
  const ofOtherPanels = /earlier changes|before this boot/;
  expect(JSON.stringify(await fleet.web.call("host_overview", { wait_seconds: 8 }))).toMatch(ofOtherPanels);
  await expect(panel).not.toContainText(ofOtherPanels);
  await panel.getByRole("listitem").filter({ hasText: "zombies" }).getByRole("link").click();
  await expect(page.getByRole("region", { name: "Result" })).toContainText("leaky.service");
});

test("the page keeps itself current", async ({ page, fleet }) => {
  await signIn(page, fleet.link, "#/node/web-1");
  await expect(page.getByText("No unit has failed.")).toBeVisible();
  await fleet.web.lab.logError("a line that came later");
  await page.clock.install();
  await page.clock.fastForward(20_000);
  await expect(page.getByRole("cell", { name: "a line that came later" })).toBeVisible();
});

test("an unknown node and an unknown view are named as such", async ({ page, fleet }) => {
  await signIn(page, fleet.link, "#/node/%3Cb%3Enobody%zz");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("<b>nobody%zz");
  await expect(page.getByRole("alert")).toContainText("No node has this name");
  await goTo(page, "#/constructor");
  await expect(page.getByText("The console has no such page")).toBeVisible();
});
