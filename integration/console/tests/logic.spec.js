// The console's parsers and pure logic, with no browser.
import { execFileSync } from "node:child_process";
import { expect, test } from "@playwright/test";
import * as fc from "fast-check";
import { href, parseRoute } from "../../../web/app/routes.js";
import { shorten } from "../../../web/chat/shorten.js";
import { digest } from "../../../web/chat/summary.js";
import { cliCommand } from "../../../web/explorer/commands.js";
import { callOfView, hrefOfCall, hrefOfView, viewOfRoute } from "../../../web/explorer/view.js";
import { human } from "../../../web/lib/format.js";
import { parseMarkdown } from "../../../web/lib/markdown.js";
import { readEvents } from "../../../web/lib/sse.js";
import { compatible } from "../../../web/providers/completions.js";
import { openai } from "../../../web/providers/responses.js";
import { scaleTop } from "../../../web/result/chart.js";

fc.configureGlobal({ seed: 6, numRuns: 200 });

const anyText = fc.string({ unit: "binary" });
const madeOf = (...parts) => fc.string({ unit: fc.constantFrom(...parts), maxLength: 60, size: "max" });
const outline = (tree) => (typeof tree === "string" ? tree : `<${tree.tag}>${tree.children.map(outline).join("")}</>`);
const textOf = (tree) => (typeof tree === "string" ? tree : tree.children.map(textOf).join(""));

test("events are the same however lines end and bytes are split", async () => {
  const event = fc.record({
    name: fc.stringMatching(/^[a-z._]{1,9}$/),
    data: madeOf("a", " ", ":", "\n", "é", "😀", "data: ", "\u2028"),
  });
  const sizes = fc.array(fc.integer({ min: 1, max: 30 }), { minLength: 1 });
  await fc.assert(
    fc.asyncProperty(fc.array(event), fc.constantFrom("\n", "\r\n", "\r"), sizes, async (events, end, sizes) => {
      const lines = events.flatMap(({ name, data }) => [
        ": note",
        `event:${name}`,
        "id: 1",
        ...data.split("\n").map((line) => `data: ${line}`),
        "",
      ]);
      const bytes = Buffer.from([...lines, "data: never finished", ""].join(end));
      const chunks = [];
      for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
        chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
      expect(await Array.fromAsync(readEvents(ReadableStream.from(chunks), 60_000))).toEqual(events);
    }),
    { numRuns: 60 },
  );
});

test("a stream that is silent, or whose line has no end, fails", async () => {
  await expect(readEvents(new ReadableStream(), 10).next()).rejects.toThrow("nothing has arrived");
  const endless = ReadableStream.from(Array(20).fill(Buffer.alloc(1 << 20, "x")));
  await expect(readEvents(endless, 60_000).next()).rejects.toThrow("over 16 MiB");
});

test("Markdown has the blocks and spans that models use", () => {
  for (const [text, expected] of [
    ["# A\ntext **b *c*** `*d*` ~~e~~ \\*", "<h3>A</><p>text <strong>b <em>c</></> <code>*d*</> <del>e</> *</>"],
    [
      "rss_bytes and max_mhz, web-* or db-*, 2 * 3 * 4, <*> x <*>",
      "<p>rss_bytes and max_mhz, web-* or db-*, 2 * 3 * 4, <*> x <*></>",
    ],
    [
      "1. a\n   - b\n\n2. c\n   ```sh\n   d\n   ```\nafter",
      "<ol><li><p>a</><ul><li><p>b</></></></><li><p>c</><pre>d</></></><p>after</>",
    ],
    ["so:\n|a|b|\n|-|-:|\n|`x\\|y`|2|", "<p>so:</><table><tr><th>a</><th>b</></><tr><td><code>x|y</></><td>2</></></>"],
    ["> a\n---\n```\n# open", "<blockquote><p>a</></><hr></><pre># open</>"],
    [
      "see http://a.example/b_c. ![x](http://a.example)",
      "<p>see <a>http://a.example/b_c</>. [image not loaded: x http://a.example]</>",
    ],
  ]) {
    expect(parseMarkdown(text).map(outline).join("")).toBe(expected);
  }
});

test("Markdown loses no word, wherever it stops and whatever surrounds it", () => {
  const marks = [
    "*",
    "**",
    "_",
    "`",
    "~~",
    "\n",
    "\n\n",
    "  ",
    " ",
    "- ",
    "1. ",
    "> ",
    "# ",
    "|",
    "|-|\n",
    "[",
    "]",
    "\\",
    "<b>",
    "\n```\n",
    "\r",
  ];
  fc.assert(
    fc.property(madeOf(...marks, "W", "W", "W"), (text) => {
      // What follows an opening fence names a language.
      fc.pre(!/(```|~~~).*W/.test(text.replaceAll("\r", " ")));
      expect(parseMarkdown(text).map(textOf).join("").split("W").length).toBe(text.split("W").length);
    }),
    { numRuns: 600 },
  );
});

test("Markdown made to be slow or deep is still read", () => {
  const depthOf = (tree) => 1 + (tree.children ?? []).reduce((most, child) => Math.max(most, depthOf(child)), 0);
  for (const unit of ["**a ", " *a", "`a``", "[a](", "> ", "- ", "|", "- a\n ", "http://", " ", "-  "]) {
    const document = { children: parseMarkdown(`${unit.repeat(20_000)}x`) };
    expect(textOf(document), unit).toMatch(/x$/);
    expect(depthOf(document), unit).toBeLessThan(40);
  }
});

test("a shortened result is JSON within its budget, and says that it was cut", () => {
  const result = fc.dictionary(
    fc.string(),
    fc.oneof(
      fc.jsonValue(),
      fc.array(fc.jsonValue(), { size: "medium" }),
      fc.string({ unit: "binary", size: "large" }),
    ),
  );
  fc.assert(
    fc.property(result, fc.integer({ min: 200, max: 3000 }), (value, budget) => {
      const text = shorten(value, budget);
      expect(text.length).toBeLessThanOrEqual(budget);
      expect(text.isWellFormed()).toBe(true);
      if (JSON.stringify(value).length <= budget) expect(text).toBe(JSON.stringify(value));
      else expect(JSON.parse(text)).toMatchObject({ truncated: true, shortened: expect.any(String) });
    }),
  );
});

test("shortening keeps the first rows, the newest of a log, and every missing node", () => {
  const missing = Array.from({ length: 12 }, (_, at) => ({ node: `lost-${at}`, why: "lost" }));
  fc.assert(
    fc.property(fc.integer({ min: 200, max: 900 }), fc.boolean(), (count, isLog) => {
      const rows = Array.from({ length: count }, (_, at) => ({
        [isLog ? "time" : "name"]: String(1000 + at),
        message: "x".repeat(90),
      }));
      const short = JSON.parse(shorten({ rows, missing, next_offset: count }, 1500));
      expect(short.rows.length).toBeGreaterThan(4);
      expect(short.rows).toEqual(isLog ? rows.slice(-short.rows.length) : rows.slice(0, short.rows.length));
      expect([short.missing, short.next_offset]).toEqual([missing, undefined]);
    }),
    { numRuns: 30 },
  );
});

test("shortening spoils neither a suggested call nor a series", () => {
  const next = [{ tool: "list_sockets", arguments: { where: ["state = listen", "local_port = 80", "pid > 1"] } }];
  const points = Array.from({ length: 36 }, (_, at) => [at, 10, 20]);
  const series = Array.from({ length: 40 }, (_, at) => ({ subject: `disk-${at}`, max: 20, points }));
  for (const budget of [300, 2000, 16_000]) {
    const short = JSON.parse(shorten({ series, next }, budget));
    expect(short.next).toEqual(next);
    expect(short.series[0].max).toBe(20);
    expect([undefined, points]).toContainEqual(short.series[0].points);
  }
});

test("a chart's scale is round, and has room for its highest point", () => {
  for (const [metric, highest, top] of [
    ["cpu_busy_percent", 0, 10],
    ["cpu_busy_percent", 51, 100],
    ["process_cpu_percent", 340, 500],
    ["memory_used_bytes", 3 * 2 ** 30, 2 ** 32],
    ["disk_read_bytes_per_second", 0, 1024],
    ["disk_latency_seconds", 0.004, 0.005],
    ["load1", 1.2, 2],
  ]) {
    expect(scaleTop(metric, highest), metric).toBe(top);
  }
});

test("a digest fits its budget, and keeps the last question", () => {
  const call = fc.record({
    name: fc.constant("tool"),
    arguments: fc.json(),
    result: fc.record({ text: fc.string({ size: "large" }) }),
  });
  const turn = fc.record({ role: fc.constant("assistant"), text: anyText, calls: fc.array(call) });
  fc.assert(
    fc.property(fc.array(turn), fc.integer({ min: 1000, max: 9000 }), (turns, budget) => {
      const text = digest({ turns: [...turns, { role: "user", text: "And now?" }] }, budget);
      expect(text.length).toBeLessThanOrEqual(budget);
      expect(text).toMatch(/Operator: And now\?$/);
    }),
    { numRuns: 50 },
  );
});

test("a view comes back from its URL, and a call from its view", () => {
  const view = fc.record({
    tool: anyText,
    nodes: fc.array(anyText, { minLength: 1 }),
    args: fc.dictionary(anyText, anyText),
    isMerged: fc.boolean(),
  });
  fc.assert(
    fc.property(view, (given) => {
      const { subject, query } = parseRoute(new URL(hrefOfView(given), "http://node/ui/").hash);
      expect(viewOfRoute(subject, query)).toEqual(given);
    }),
  );
  fc.assert(
    fc.property(anyText, (name) => parseRoute(href("node", name)).subject === name && parseRoute(name).section !== ""),
  );
  const call = {
    tool: "fleet_query",
    arguments: {
      tool: "read_journal",
      arguments: { since: "1h" },
      nodes: ["a"],
      timeout_seconds: 3,
      merge: { limit: 2 },
    },
  };
  const { subject, query } = parseRoute(hrefOfCall(call));
  expect(callOfView(viewOfRoute(subject, query))).toEqual(call);
});

test("a link to a later page of nodes opens that page", () => {
  for (const offset of [20, "20"]) {
    const { subject, query } = parseRoute(
      hrefOfCall({ tool: "fleet_query", arguments: { tool: "load_info", offset } }),
    );
    expect(callOfView(viewOfRoute(subject, query)).arguments).toMatchObject({ tool: "load_info", offset: 20 });
  }
});

test("a refusal that ends as any answer does is still a refusal", async () => {
  const message = (part) => [
    { type: "response.output_item.done", item: { type: "message", content: [part] } },
    { type: "response.completed", response: { status: "completed" } },
  ];
  const chunks = (delta) => [{ choices: [{ delta }] }, { choices: [{ delta: {}, finish_reason: "stop" }] }];
  for (const [provider, events, ending] of [
    [openai, message({ type: "refusal", refusal: "No." }), "refused"],
    [openai, message({ type: "output_text", text: "No." }), "done"],
    [compatible, chunks({ refusal: "No." }), "refused"],
    [compatible, chunks({ content: "No.", refusal: null }), "done"],
  ])
    expect(await provider.read(events, { text: "", reasoning: "" })).toMatchObject({ ending });
});

test("a shell gets back exactly the arguments, and a terminal no control character", () => {
  const nasty = madeOf("'", '"', "\\", "$(id)", "`id`", "\n", "\x1b[2J", "\x7f", "\x9b", "\u202e", "!", "*", " ", "é");
  fc.assert(
    fc.property(nasty, (match) => {
      const command = cliCommand({ tool: "read_journal", arguments: { match } }, new URL("http://[::1]:8765/"));
      expect(command).not.toMatch(/[\p{Cc}\u202e]/u);
      const words = execFileSync("sh", ["-c", `fleetmind() { printf '%s\\n' "$@"; }; ${command}`], {
        encoding: "utf8",
      }).split("\n");
      expect([words[2], JSON.parse(words[4])]).toEqual(["http://[::1]:8765/mcp", { match }]);
    }),
    { numRuns: 40 },
  );
});

test("units follow from a field's name", () => {
  for (const [name, value, text] of [
    ["sum(rss_bytes)", 1536, "1.5 KiB"],
    ["size_bytes", 2 ** 20 - 1, "1.0 MiB"],
    ["read_bytes_per_second", 0, "0 B/s"],
    ["init_seconds", 0.0421, "42.1 ms"],
    ["uptime_seconds", 90_000, "1 d 1 h"],
    ["clock_offset_seconds", -119.7, "-2 min 0 s"],
    ["meminfo.HugePages_Total", 2048, "2048"],
    ["pid", 123456, "123456"],
    ["used_percent", undefined, "–"],
    ["time", "2026-01-31T08:00:01.250Z", "2026-01-31 08:00:01Z"],
    ["name", "a\u202eb\x1b", "a\\u202eb\\u001b"],
    ["name", "a\u2028b\u2029", "a\\u2028b\\u2029"],
  ]) {
    expect(human(name, value)).toBe(text);
  }
});

test("the habits of compatible servers are understood", async () => {
  const draft = { text: "", reasoning: "" };
  const deltas = [
    { content: "<thi" },
    { content: "nk>hm</think>Looking." },
    { tool_calls: [{ function: { name: "load_info", arguments: { a: 1 } }, extra_content: { signature: "s" } }] },
    { tool_calls: [{ function: { name: "cpu_info", arguments: "{" } }, { function: { arguments: "}" } }] },
    {
      tool_calls: [
        { id: "x", index: 0, function: { name: "list_mounts" } },
        { id: "y", index: 0, function: { name: "list_timers" } },
      ],
    },
  ];
  const chunks = [...deltas.map((delta) => ({ choices: [{ delta }] })), { choices: [{ finish_reason: "stop" }] }];
  const { calls, native, ending } = await compatible.read(chunks, draft);
  expect([ending, draft]).toEqual(["done", { text: "Looking.", reasoning: "hm" }]);
  expect(calls.map((call) => call.name + call.arguments)).toEqual([
    'load_info{"a":1}',
    "cpu_info{}",
    "list_mounts{}",
    "list_timers{}",
  ]);
  expect(new Set(calls.map(({ id }) => id)).size).toBe(4);
  expect(native.tool_calls[0].extra_content).toEqual({ signature: "s" });
});
