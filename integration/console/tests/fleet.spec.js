import { once } from "node:events";
import { createServer } from "node:net";
import { expect, goTo, press, rosterRow, signIn, test } from "../lib/fixtures.js";
import { Fleet, TOKEN } from "../lib/fleet.js";

const names = (page) => page.locator(".roster .name");

test("the first screen has the fleet's findings, worst first, and each node's health", async ({ page, fleet }) => {
  await signIn(page, fleet.link);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("1 of 3 nodes needs attention");
  const findings = page.locator(".findings > li");
  await expect(findings.filter({ hasText: "/srv/data" })).toContainText(/BAD\s*db-1/);
  const severities = (await findings.locator(".badge").allTextContents()).map((status) =>
    ["OK", "WARN", "BAD", "ERROR"].indexOf(status),
  );
  expect(severities).toEqual([2, 2, 1]);
  await expect(rosterRow(page, "db-1")).toContainText(/BADrole=db\d+ s ago/);
  await expect(names(page)).toHaveText(["db-1", "web-1", "web-2"]);
  await expect(rosterRow(page, "web-1")).toContainText("OKrole=webthis node");
  await expect(page).toHaveTitle(/^\[BAD\] Fleet/);

  await findings.filter({ hasText: "backup.service" }).getByRole("link", { name: "Look deeper" }).first().click();
  await expect(page.getByLabel("Nodes", { exact: true }).and(page.locator("input"))).toHaveValue("db-1");
  await expect(page.getByRole("region", { name: "Result" })).toContainText("No space left on device");
});

test("the roster is filtered by name, label and state, and walked with the keyboard", async ({ page, fleet }) => {
  await signIn(page, fleet.link);
  await page.keyboard.press("/");
  await page.keyboard.type("role=web");
  await expect(names(page)).toHaveCount(2);
  await expect(page.getByRole("heading", { name: "Nodes 2 of 3" })).toBeVisible();
  const second = await names(page).nth(1).textContent();
  for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(second);
  await page.getByLabel("Filter nodes").fill("alive DB");
  await expect(names(page)).toHaveText(["db-1"]);
});

test("a node joins, one dies and one leaves, and both stay in view", async ({ page, own }) => {
  const fleet = own(Fleet.mesh(5));
  const [first, second] = [await fleet.start("web-1"), await fleet.start("web-2")];
  await signIn(page, await first.link());
  await expect(names(page)).toHaveCount(2);
  const third = await fleet.start("db-1");
  await expect(rosterRow(page, "db-1").locator(".badge")).toHaveText(/OK|WARN|BAD|ERROR/);
  await rosterRow(page, "db-1").click();
  await expect(page.getByRole("meter", { name: "Memory in use" })).toBeVisible();

  await third.end("SIGKILL");
  await expect(page.getByText("This node is lost")).toBeVisible();
  await expect(page.getByText("Below are its last readings")).toBeVisible();
  await second.end("SIGTERM");
  await goTo(page, "#/fleet");
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await expect(rosterRow(page, "db-1").locator(".badge")).toHaveText("lost");
    await expect(rosterRow(page, "web-2").locator(".badge")).toHaveText("left");
    await expect(names(page).first()).toHaveText("db-1");
    await expect(page.locator(".notice", { hasText: "2 nodes did not answer" })).toContainText(/db-1: .*web-2: /);
  }
  await goTo(page, "#/explore/memory_info?node=*");
  await expect(page.getByRole("region", { name: "Result" })).toContainText(
    /2 nodes did not answer.*1 of 3 nodes answered/,
  );
});

test("silenced findings and absences are shown, and not counted", async ({ page, own, requests }, info) => {
  const fleet = own(Fleet.mesh(5));
  const web = await fleet.start("web-1", { host: "healthy" });
  await fleet.start("db-1", { host: "sick" });
  const spare = await fleet.start("spare-1");
  await fleet.formed();
  await web.order("silence", "spare-1", "--for", "1h", "--reason", "a reboot");
  await web.order("silence", "db-1", "--check", "disk", "--for", "1h", "--reason", "<b>a full backup</b>");
  await spare.end("SIGTERM");
  await signIn(page, await web.link());

  const [headline, findings] = [page.getByRole("heading", { level: 1 }), page.locator(".findings > li")];
  await expect(headline).toHaveText("1 of 3 nodes needs attention");
  await expect(findings.first()).toContainText(/backup\.service.*since \d.* · measured \d+ s ago/);
  await expect(page.getByText("2 silenced findings, not counted")).toBeVisible();
  await expect(findings.filter({ hasText: "/srv/data" })).toContainText(/silenced.*<b>a full backup<\/b>/);
  await expect(rosterRow(page, "spare-1").locator(".badge")).toHaveText("silenced");
  await expect(page.locator(".notice")).toContainText([/1 node away under a silence.*spare-1/]);
  await page.screenshot({ path: `${info.project.outputDir}/screenshots/silences.png` });

  const freshRuns = () => requests.filter(({ text }) => text.includes('max_age_seconds\\":0')).length;
  expect(freshRuns()).toBe(0);
  await web.order("silence", "db-1", "--for", "1h", "--reason", "a restore");
  await press(page, "Check now");
  await expect(headline).toHaveText("Nothing is wrong but what is silenced");
  await expect(rosterRow(page, "db-1").locator(".badge")).toHaveText("OK");
  expect(freshRuns()).toBe(1);

  await rosterRow(page, "db-1").click();
  const panel = page.getByRole("region", { name: "Findings", exact: true });
  await expect(panel).toContainText(/3 silenced findings, not counted.*Not covered by any check: .*memory/s);
  await press(page, "Check now");
  await expect.poll(freshRuns).toBe(2);
  await expect(panel.getByRole("button")).toHaveText("Check now");
  await page.screenshot({ path: `${info.project.outputDir}/screenshots/silenced-node.png` });
});

test("a lone node is a fleet of one; the view says when it is stale, and reconnects", async ({ page, own }) => {
  const fleet = own(new Fleet());
  const node = await fleet.start("solo", { host: "healthy" });
  await signIn(page, await node.link());
  await expect(names(page)).toHaveText(["solo"]);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Nothing is wrong");

  // A stopped process closes nothing, like a host whose cable is cut.
  await node.lab.signalDaemon("STOP");
  await expect(page.getByText("This view is stale")).toBeVisible();
  expect(await page.title()).toMatch(/^\[stale\]/);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("The fleet's health is unknown");
  await expect(names(page)).toHaveText(["solo"]);
  await node.lab.signalDaemon("KILL");
  await node.closed;
  await fleet.start("renamed", { port: node.port });
  await expect(names(page)).toHaveText(["renamed"]);
  await expect(page.locator(".connection")).toHaveText("Live");
  await expect(page.getByText("This view is stale")).toBeHidden();
});

test("a roster of 1,000 nodes draws only the rows in sight, and a heartbeat draws none", async ({
  page,
  own,
}, info) => {
  const node = await own(new Fleet(["--fleet", "--heartbeat-seconds", "300", "--eviction-seconds", "900"])).start(
    "web-1",
  );
  // The others are only greetings. Holding their port makes sure that the node, which dials them, reaches no one.
  const holder = createServer().listen(0, "127.0.0.1").unref();
  await once(holder, "listening");
  // With the digest of the node's own roster, a greeting is not answered with all of it.
  const fnv = (id) =>
    Buffer.from(id).reduce(
      (hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n),
      0xcbf29ce484222325n,
    );
  let sum = fnv((await node.call("list_fleet")).rows[0].node_id);
  async function greetAll(areNew) {
    for (let at = 1; at < 1000; at++) {
      const advertise_url = `http://127.1.${at >> 8}.${at & 255}:${holder.address().port}`;
      const peer = {
        node_id: `id-${at}`,
        name: `node-${at}`,
        advertise_url,
        labels: { rack: `r${at % 40}`, note: "<b>x</b>" },
      };
      if (areNew) sum = BigInt.asUintN(64, sum + fnv(peer.node_id));
      const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
      const response = await fetch(`${node.origin}/fleet/join`, {
        method: "POST",
        headers,
        body: JSON.stringify({ peer, digest: sum.toString(16).padStart(16, "0") }),
      });
      const welcome = await response.json();
      if (!response.ok || welcome.peers) throw new Error(JSON.stringify(welcome).slice(0, 200));
    }
  }
  await greetAll(true);

  // The page's own processor time, which other work on the machine does not add to.
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const busyMs = async () =>
    (await devtools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration").value * 1000;
  const nextFrame = () =>
    page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
  const costs = {};
  async function measure(name, times, work) {
    const before = await busyMs();
    await work();
    await nextFrame();
    costs[name] = Number((((await busyMs()) - before) / times).toFixed(1));
  }
  const shows = (text) =>
    page.waitForFunction((wanted) => document.querySelector(".roster h2")?.textContent === wanted, text, {
      polling: 200,
    });

  const link = await node.link();
  await measure("load", 1, () => page.goto(link).then(() => shows("Nodes 1000")));
  await expect(page.locator(".tally")).toContainText("999silent");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(/^(999|1,000) of 1,000 nodes need attention$/);
  const marked = await names(page).evaluateAll((all) => all.filter((name) => name.toggleAttribute("data-kept")).length);
  await measure("heartbeat", 999, () => greetAll(false));
  await expect(page.locator(".roster [data-kept]")).toHaveCount(marked);
  await page.screenshot({ path: `${info.project.outputDir}/screenshots/fleet-of-1000.png` });
  await page.keyboard.press("/");
  await measure("keystroke", 16, async () => {
    for (const key of [..."rack=r17", ...Array(8).fill("Backspace")]) {
      await page.keyboard.press(key);
      await nextFrame();
      if (key === "7") await shows("Nodes 25 of 1000");
    }
  });
  await measure("scrolled frame", 60, async () => {
    for (let frame = 0; frame < 60; frame++) {
      await page.evaluate(() => document.querySelector(".roster .viewport").scrollBy(0, 120));
      await nextFrame();
    }
  });
  console.log("milliseconds of the page's thread:", costs);
  expect(await page.locator(".roster li").count()).toBeLessThan(40);
  await expect(page.locator(".roster li").first()).toContainText("note=<b>x</b>");
  for (const key of ["ArrowDown", "End", "ArrowUp", "Enter"]) await page.keyboard.press(key);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("node-999");
  await expect(rosterRow(page, "node-999")).toBeInViewport();
  holder.close();
});
