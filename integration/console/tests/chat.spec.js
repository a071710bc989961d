import { readFileSync } from "node:fs";
import { ask, chooseModel, expect, goTo, press, signIn, test } from "../lib/fixtures.js";
import { investigation, QUESTION } from "../lib/investigation.js";
import { LOG_MARKUP, PROCESS_MARKUP } from "../lib/lab.js";
import { typeCheck } from "../lib/sdk-types.js";
import { KEY, PROVIDERS } from "../stand-ins/server.js";

const log = (page) => page.getByRole("log");
const history = ({ body }) => body.messages ?? body.input;

function expectAppendOnly(received) {
  for (const [at, request] of received.slice(1).entries()) {
    const { messages, input, ...fixed } = received[at].body;
    expect(request.body).toMatchObject(fixed);
    expect(history(request).slice(0, history(received[at]).length)).toEqual(history(received[at]));
  }
}

for (const provider of PROVIDERS) {
  test(`${provider}: an investigation of several steps, continued after a reload`, async ({
    page,
    fleet,
    standIn,
    requests,
  }) => {
    await signIn(page, fleet.link);
    await chooseModel(page, standIn, provider);
    await goTo(page, "#/settings");
    await press(page, "Load models");
    await expect(page.getByLabel("The provider's models").locator("option")).toHaveText([
      "stand-in-large",
      "stand-in-small",
    ]);
    await page.getByLabel("The provider's models").selectOption("stand-in-small");
    await press(page, "Save");
    await goTo(page, "#/chat");

    standIn.script.push(...investigation);
    await press(page, QUESTION);
    await expect(log(page).locator("pre")).toHaveText("systemctl restart backup.service");
    await expect(log(page).locator(".markdown strong")).toHaveText("backup.service failed on db-1");
    await expect(log(page).locator(".markdown td")).toHaveText([
      "Disk",
      "97% used",
      "Journal",
      /No space left on device/,
    ]);
    const cards = log(page).locator(".call");
    await expect(cards).toHaveCount(3);
    await expect(cards.nth(1).locator("summary")).toContainText('"where":["used_percent > 95",');
    await expect(cards.nth(1).getByRole("cell")).toHaveText(["db-1", "/srv/data", "64.0 MiB", "2.0 MiB", "97%"]);
    await expect(page.getByText("stand-in-small · 6K tokens in, 150 out")).toBeVisible();
    await log(page).getByText("Reasoning").click();
    await expect(log(page).getByText(investigation[0].thinking)).toBeVisible();

    await page.reload();
    await expect(cards).toHaveCount(3);
    const badCalls = [
      ["list_proceses", {}],
      ["load_info", "{not json"],
      ["memory_info", ""],
    ];
    standIn.script.push({ calls: badCalls }, { text: "Memory is fine." });
    await ask(page, "And memory?");
    await expect(log(page)).toContainText("Memory is fine.");
    expect(standIn.received.at(-1).results.slice(3)).toEqual([
      expect.stringContaining("list_processes"),
      expect.stringContaining("JSON"),
      expect.objectContaining({ total_bytes: expect.any(Number) }),
    ]);

    expectAppendOnly(standIn.received);
    const bodies = standIn.received.map(({ body }) => body);
    await typeCheck(provider, bodies);
    await expect(typeCheck(provider, [{ ...bodies[0], tools: [{ nmae: "x" }] }])).rejects.toThrow("nmae");

    // The page fixture holds that neither secret went to the other's place. Here, each did go to its own.
    const placesOf = (secret) =>
      new Set(requests.filter(({ text }) => text.includes(secret)).map(({ url }) => url.origin));
    expect(placesOf(KEY)).toEqual(new Set([new URL(standIn.url(provider)).origin]));
    expect(placesOf(fleet.clientToken)).toEqual(new Set([fleet.web.origin]));
    expect(JSON.stringify(standIn.received)).not.toContain(fleet.clientToken);
    await cards.nth(1).getByRole("link", { name: "Open in the explorer" }).click();
    await expect(page.getByRole("region", { name: "Result" })).toContainText("/srv/data");
  });

  test(`${provider}: an answer streams, and one that is stopped or cut runs no call`, async ({
    page,
    fleet,
    standIn,
  }) => {
    await signIn(page, fleet.link);
    await chooseModel(page, standIn, provider);
    const calls = [["system_info", {}]];
    standIn.script.push({ text: "So far **so good** ✓", calls, instead: "hang" });
    await ask(page, "First");
    await expect(page.locator(".markdown")).toHaveText("So far so good ✓");
    await press(page, "Stop");
    await expect(log(page)).toContainText("So far so good ✓Stopped.");

    standIn.script.push({ text: "Half", calls, instead: "end" });
    await ask(page, "Second");
    await expect(page.getByRole("alert")).toContainText("broke before the answer was complete");
    for (const [instead, message] of [
      ["error", "Overloaded"],
      ["reset", /broke before|could not reach/],
    ]) {
      standIn.script.push({ text: "Half", calls, instead });
      await press(page, "Retry");
      await expect(page.getByRole("alert")).toContainText(message);
    }
    standIn.script.push({ text: "A long answer", calls, isCutShort: true }, { text: "The rest." });
    await press(page, "Retry");
    await expect(log(page)).toContainText("reached the model's output limit");
    await ask(page, "Go on");
    await expect(log(page)).toContainText("The rest.");
    await expect(log(page).locator(".question")).toHaveText(["First", "Second", "Go on"]);
    await expect(page.locator(".call")).toHaveCount(0);
    expectAppendOnly(standIn.received);
    await typeCheck(provider, [standIn.received.at(-1).body]);
  });

  test(`${provider}: a full context continues in a new conversation, from a summary`, async ({
    page,
    fleet,
    standIn,
  }) => {
    await signIn(page, fleet.link);
    await chooseModel(page, standIn, provider);
    const everything = ["list_systemd_units", { fields: ["*"], limit: 500 }];
    standIn.script.push(
      { calls: [everything] },
      { isFull: true },
      { isFull: true },
      { text: "Units were listed." },
      { text: "All done." },
    );
    await ask(page, "List the units");
    await expect(log(page)).toContainText("All done.");

    const [, full, summary, shorter, next] = standIn.received;
    expect(full.results[0]).toMatchObject({ truncated: true, shortened: expect.any(String) });
    expect(JSON.stringify(full.results[0]).length).toBeLessThanOrEqual(provider === "compatible" ? 2000 : 16_000);
    expect(history(summary).at(-1).content).toContain("Operator: List the units");
    expect(history(shorter).at(-1).content.length).toBeLessThanOrEqual(history(summary).at(-1).content.length / 2);
    expect(history(next).filter(({ role }) => role !== "system")).toEqual([
      { role: "user", content: expect.stringMatching(/Units were listed\..*List the units/s) },
    ]);
    await typeCheck(provider, [summary.body, next.body]);
    await page.getByRole("link", { name: "The earlier conversation" }).click();
    await expect(log(page)).toContainText(/Shortened for the model.*context was full/s);
  });
}

test("a summary that is not whole is not taken, and the conversation stays", async ({ page, fleet, standIn }) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "anthropic");
  standIn.script.push({ text: "One." });
  await ask(page, "First");
  await expect(log(page)).toContainText("One.");
  let send = () => ask(page, "Second");
  for (const [flaw, reason] of [
    [{ isCutShort: true }, /no usable summary.*output limit/],
    [{ stopReason: "refusal" }, /no usable summary.*declined/],
    [{ stopReason: "schema_enforcement_failed" }, /no usable summary.*malformed/],
    [{ stopReason: "pause_turn" }, /no usable summary.*paused/],
    [{ calls: [["system_info", {}]] }, /no usable summary\.$/],
  ]) {
    standIn.script.push({ isFull: true }, { text: "Half a summ", ...flaw });
    await send();
    await expect(page.getByRole("alert")).toContainText(reason);
    await expect(log(page).locator(".question")).toHaveText(["First", "Second"]);
    send = () => press(page, "Retry");
  }
  standIn.script.push({ isFull: true }, { text: "A whole summary." }, { text: "Two." });
  await send();
  await expect(log(page)).toContainText("Two.");
  const [summary, next] = standIn.received.slice(-2).map((request) => JSON.stringify(history(request)));
  expect(summary).toMatch(/First.*One\..*Second/);
  expect(next).toContain("A whole summary.");
  expect(summary + next).not.toContain("Half a summ");
});

test("a wrong key, a CORS refusal and a rate limit are told plainly, and lose nothing typed", async ({
  page,
  fleet,
  standIn,
}) => {
  await signIn(page, fleet.link, "#/chat");
  await ask(page, "Typed before there was a model");
  await chooseModel(page, standIn, "anthropic", { key: "sk-wrong-key" });
  await page.reload();
  await expect(page.getByLabel("Your question")).toHaveValue("Typed before there was a model");
  await press(page, "Send");
  await expect(page.getByRole("alert")).toContainText("does not accept the API key");
  await page.getByLabel("Your question").fill("A draft");
  await chooseModel(page, standIn, "anthropic");

  const limited = {
    status: 429,
    error: { type: "rate_limit_error", message: "slow down" },
    headers: { "retry-after": "0" },
  };
  const capped = { status: 429, error: { message: "cap", details: { error_code: "enforced_spend_limit_reached" } } };
  for (const [steps, message] of [
    [[], /could not reach .* \(CORS\)/],
    [[limited, limited, limited], "rate limit was reached. It said: slow down"],
    [[capped], "spending limit"],
    [
      [{ status: 401, error: { message: "CORS requests are not allowed for this Organization" } }],
      "does not allow calls from a browser",
    ],
    [[{ isFull: true }], "Try the compact tool set"],
  ]) {
    standIn.allowsBrowsers = steps.length > 0;
    // The browser remembers a preflight that passed, so the refusal may come after the request has been served.
    standIn.script = steps.length ? steps : [{ text: "unseen" }];
    await press(page, "Retry");
    await expect(page.getByRole("alert")).toContainText(message);
    if (steps.length) expect(standIn.script).toEqual([]);
  }
  standIn.script.push({ ...limited, headers: { "retry-after": "2" } }, { text: "At last." });
  await press(page, "Retry");
  await expect(page.getByText("Trying again in 2 s")).toBeVisible();
  await expect(log(page)).toHaveText("Typed before there was a modelAt last.");
  await expect(page.getByLabel("Your question")).toHaveValue("A draft");
});

test("a wrong key is named even if the browser is not shown the refusal", async ({ page, fleet, standIn }) => {
  standIn.hidesRefusals = true;
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "openai", { key: "sk-wrong-key" });
  await ask(page, "Anything?");
  await expect(page.getByRole("alert")).toContainText("does not accept the API key");
});

test("calls run side by side, and each gets a result after Stop or a reload", async ({ page, fleet, standIn }) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "anthropic");
  await page.route("**/mcp", (route) => route.request().postData().includes('"cpu_info"') || route.continue());
  for (const [round, interrupt] of [() => page.keyboard.press("Escape"), () => page.reload()].entries()) {
    standIn.script.push(
      {
        calls: [
          ["cpu_info", {}],
          ["system_info", {}],
        ],
      },
      { text: `Answer ${round}` },
    );
    await ask(page, "Look");
    await expect(log(page).getByText("kernel_release")).toHaveCount(round + 1);
    await expect(log(page).getByText("running…")).toBeVisible();
    await interrupt();
    await press(page, "Continue");
    await expect(log(page)).toContainText(`Answer ${round}`);
    expect(standIn.received.at(-1).results.slice(-2)).toEqual([
      expect.stringContaining("interrupted"),
      expect.objectContaining({ os: expect.anything() }),
    ]);
  }
});

test("the step limit pauses a model that will not finish", async ({ page, fleet, standIn }) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "openai", { "Steps for one question": "2" });
  const again = { calls: [["system_info", {}]] };
  standIn.script.push(again, again, again, { text: "Finished." });
  await ask(page, "Loop");
  await expect(log(page)).toContainText("Paused after 2 steps");
  expect(standIn.received).toHaveLength(2);
  await press(page, "Continue");
  await expect(log(page)).toContainText("Finished.");
});

test("the compact set fits a small context, whose end is foreseen if the server would not tell", async ({
  page,
  fleet,
  standIn,
}) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "compatible", { "Context size": "4096" });
  standIn.script.push({ text: "One.", usage: { input: 3700, output: 50 } }, { text: "A summary." }, { text: "Two." });
  await ask(page, "First");
  await expect(page.getByText("context 92% full")).toBeVisible();
  await ask(page, "Second");
  await expect(log(page)).toContainText("Two.");
  await expect(page.getByLabel("Conversations").locator("option:checked")).toHaveText("First (continued)");
  const { body } = standIn.received[0];
  console.log("bytes of a first request with the compact set:", JSON.stringify(body).length);
  expect(JSON.stringify(body).length).toBeLessThan(5000);
  expect(body.tools.map((tool) => tool.function.name)).toEqual(
    expect.arrayContaining(["host_overview", "fleet_query", "read_journal"]),
  );
  expect(body.tools).toHaveLength(8);
});

test("a host's and a model's markup stays text, and a secret in a log line or a question is not sent", async ({
  page,
  fleet,
  standIn,
  requests,
}) => {
  await fleet.db.lab.logError(`leaked ${fleet.clientToken} here`);
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "anthropic");
  const beacon = new URL("/beacon", standIn.url("anthropic")).href;
  const onDb = (tool, args) => ["fleet_query", { tool, nodes: ["db-1"], arguments: args }];
  standIn.script.push(
    { calls: [onDb("read_journal", { priority: "err" }), onDb("list_processes", { where: ["name ~ img"] })] },
    { text: `${LOG_MARKUP}\n\n![chart](${beacon}.png) [click](javascript:alert(1)) [docs](${beacon})` },
  );
  await ask(page, `<b>Look</b> with ${fleet.clientToken} and ${KEY}`);
  await expect(log(page).locator(".markdown")).toContainText(`${LOG_MARKUP}[image not loaded: chart`);
  await expect(log(page).locator(".question")).toHaveText("<b>Look</b> with [redacted] and [redacted]");
  for (const name of [LOG_MARKUP, PROCESS_MARKUP, "leaked [redacted] here"])
    await expect(log(page).getByRole("cell", { name, exact: true })).toBeVisible();
  await expect(page.locator("main").locator("img, script")).toHaveCount(0);
  await expect(log(page).locator(".markdown a")).toHaveText(["docs"]);
  await expect(log(page).locator(".markdown")).toContainText(`docs (${new URL(beacon).host})`);
  expect(requests.filter(({ url }) => url.pathname.includes("beacon"))).toEqual([]);

  const downloading = page.waitForEvent("download");
  await press(page, "Export");
  const exported = readFileSync(await (await downloading).path(), "utf8");
  expect(exported).toMatch(
    /## Operator.*### fleet\\_query\n\n```json\n\{"tool":"read_journal".*No space left.*## Assistant/s,
  );
  expect(exported).not.toMatch(/<img|<script|!\[|fmc_|sk-a-key/);
});

test("a command that a model offers is copied as it is seen", async ({ page, context, fleet, standIn }) => {
  await context.grantPermissions(["clipboard-read"]);
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "openai");
  standIn.script.push({ text: "```sh\r\nls \u202e\x1b[201~\rtrue\r\n```" });
  await ask(page, "What should I run?");
  const seen = "ls \\u202e\\u001b[201~\\u000dtrue";
  await expect(log(page).locator("pre")).toHaveText(seen);
  await press(page, "Copy");
  expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(seen);
});

test("settings refuse to send either secret to the other's place", async ({ page, fleet, standIn }) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "openai");
  await goTo(page, "#/settings");
  await page.getByLabel("API key").fill(fleet.clientToken);
  await press(page, "Load models");
  await expect(page.getByRole("alert")).toContainText("no provider may see");
  await page.getByLabel("API key").fill(KEY);
  await page.getByLabel("Base URL").fill(`${fleet.web.origin}/v1`);
  await expect(page.getByLabel("API key")).toHaveValue("");
  await page.getByLabel("API key").fill(KEY);
  await press(page, "Save");
  await expect(page.getByRole("alert")).toContainText("must never see the key");
});

test("conversations are shared between tabs, deleted on request, and never dropped to make room", async ({
  page,
  context,
  fleet,
  standIn,
}) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "openai");
  standIn.script.push({ text: "One." }, { text: "Two." }, { text: "Three. ".repeat(300) });
  await ask(page, "First");
  await expect(log(page)).toContainText("One.");
  const other = await context.newPage();
  await other.goto(page.url());
  await ask(other, "Second");
  await expect(log(page)).toContainText("Two.");
  await other.close();

  await page.evaluate(() => {
    for (let size = 2 ** 22; size > 256; size /= 2) {
      try {
        localStorage.setItem(`filler-${size}`, "x".repeat(size));
      } catch {}
    }
  });
  await ask(page, "Third");
  await expect(page.getByRole("alert")).toContainText("storage is full");
  await expect(log(page)).toContainText("Three.");
  page.once("dialog", (dialog) => dialog.accept());
  await press(page, "Delete");
  await expect(page.getByLabel("Conversations").locator("option")).toHaveText(["New conversation"]);
});

test("a series that was shortened beside one that was not is still shown", async ({ page, fleet, standIn }) => {
  await signIn(page, fleet.link);
  await chooseModel(page, standIn, "compatible");
  // A process that was briefly at the top, and one that has been for hours.
  const [since, until] = ["2026-01-01T00:00:00Z", "2026-01-01T06:00:00Z"];
  const series = [2, 360].map((length) => ({
    metric: "process_cpu_percent",
    subject: `seen-${length}-times`,
    max: 50,
    peak_at: until,
    points: Array.from({ length }, (_, at) => [at * 60, 25, 50]),
  }));
  const result = { structuredContent: { since, until, step_seconds: 60, series } };
  await page.route("**/mcp", (route) =>
    route.request().postData().includes('"read_history"') ? route.fulfill({ json: { result } }) : route.continue(),
  );
  standIn.script.push({ calls: [["read_history", {}]] }, { text: "Two were busy." });
  await ask(page, "Who was busy?");
  await expect(log(page)).toContainText("Two were busy.");
  expect(standIn.received[1].results[0].series.map(({ points }) => points?.length)).toEqual([2, undefined]);
  await expect(log(page).getByRole("figure")).toContainText("seen-2-times");
  await expect(log(page).getByRole("cell", { name: "seen-360-times" })).toBeVisible();
});
