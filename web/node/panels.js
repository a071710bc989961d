// The panels of a node's page, in order. A new panel is one more entry.
import { hrefOfCall } from "../explorer/view.js";
import { findingLists, notCovered } from "../fleet/findings.js";
import { h } from "../lib/dom.js";
import { bytes, counted, human, percent, printable, seconds } from "../lib/format.js";
import { quiet } from "../lib/widgets.js";
import { table } from "../result/table.js";
import { timeline } from "./boot.js";
import { bar, gauge } from "./meters.js";

/** @import { Json } from "../app/daemon.js" */
/**
 * @typedef {object} Panel
 * @property {string} title
 * @property {"third" | "half" | "full"} width
 * @property {number} everySeconds
 * @property {import("../app/daemon.js").Call} call
 * @property {import("../app/daemon.js").Call} [related] a second call, whose result `draw` is also given
 * @property {import("../app/daemon.js").Call} [fresh] what the button "Check now" calls instead
 * @property {RegExp} [elsewhere] what of `unavailable` is of no concern to this panel
 * @property {HTMLElement} [control] goes in the header
 * @property {(result: Json, node: string, related?: Json) => import("../lib/dom.js").Child} draw the page adds what was `unavailable`
 */

const TOP_PROCESSES = 8;
const TOP_FILESYSTEMS = 4;

/** @type {Panel[]} */
export const PANELS = [
  {
    title: "Findings",
    width: "full",
    everySeconds: 30,
    call: { tool: "check_run", arguments: { limit: 500 } },
    fresh: { tool: "check_run", arguments: { limit: 500, max_age_seconds: 0 } },
    draw: findings,
  },
  { title: "CPU", width: "third", everySeconds: 5, call: { tool: "load_info", arguments: {} }, draw: cpu },
  { title: "Memory", width: "third", everySeconds: 5, call: { tool: "memory_info", arguments: {} }, draw: memory },
  {
    title: "Disks",
    width: "third",
    everySeconds: 15,
    call: {
      tool: "list_mounts",
      arguments: {
        where: ["image = false", "covered = false"],
        fields: ["mount_point", "device", "size_bytes", "available_bytes", "used_percent"],
        limit: 200,
      },
    },
    draw: disks,
  },
  {
    title: "What else stands out",
    width: "full",
    everySeconds: 30,
    call: { tool: "host_overview", arguments: { wait_seconds: 5 } },
    elsewhere: /\bchanges\b|^entries from before this boot|^the journal/,
    draw: signs,
  },
  topProcesses("Busiest processes", "-cpu_percent"),
  topProcesses("Largest processes", "-rss_bytes"),
  {
    title: "Failed units",
    width: "full",
    everySeconds: 15,
    call: {
      tool: "list_systemd_units",
      arguments: { state: "failed", fields: ["unit", "result", "since", "description"], limit: 20 },
    },
    draw: (result, node) => rowsOr("No unit has failed.", "Failed units", result, result.rows, node),
  },
  {
    title: "Errors in the journal",
    width: "full",
    everySeconds: 15,
    call: { tool: "read_journal", arguments: { priority: "err", boot: 0, lines: 12 } },
    draw: errors,
  },
  {
    title: "Errors of the kernel",
    width: "full",
    everySeconds: 15,
    call: { tool: "read_dmesg", arguments: { priority: "err", lines: 6 } },
    draw: errors,
  },
  {
    title: "What the boot waited for",
    width: "full",
    everySeconds: 60,
    call: { tool: "boot_critical_chain", arguments: {} },
    draw: ({ rows }, node) => rows.length > 0 && timeline(rows, node),
  },
];

/** Says `none` only if the source could be read. @param {string} none @param {string} label @param {Json} result @param {Json[]} rows @param {string} node */
function rowsOr(none, label, result, rows, node) {
  if (rows.length === 0) return !result.unavailable && quiet(none);
  return [table(rows, label, { node, isFixed: true }), result.truncated && quiet("There are more.")];
}

/** @param {Json} result @param {string} node */
function findings({ findings, summary, not_covered, truncated }, node) {
  const problems = findings.filter((/** @type {Json} */ { status }) => status !== "OK");
  const areCut = truncated && problems.length === findings.length;
  return [
    ...findingLists(problems, node),
    quiet(`${counted(summary.OK, "check")} passed.${areCut ? " There are more findings than are shown." : ""}`),
    notCovered(not_covered),
  ];
}

/** What no check calls a fault. @param {Json} overview @param {string} node */
function signs({ findings, saturated, unusual, next, unavailable }, node) {
  /** @param {Json} sign */
  function item({ kind, message }) {
    // A call's reason is the start of its sign's message.
    const call = next.find((/** @type {Json} */ { why }) => message.startsWith(why.replace(/….*$/s, "")));
    return h(
      "li",
      {},
      h("b", {}, printable(kind).replaceAll("_", " ")),
      h("span", {}, printable(message)),
      call && h("a", { href: hrefOfCall(call, node), title: call.tool }, "Look deeper"),
    );
  }
  const ofFindings = new Set(findings.map((/** @type {Json} */ { message }) => message));
  const all = [...saturated, ...unusual].filter(({ message }) => !ofFindings.has(message));
  return all.length > 0
    ? h("ul", { class: "signs" }, all.map(item))
    : quiet(`Nothing else is at a limit or unusual${unavailable?.length ? " in what could be read" : ""}.`);
}

/** @param {HTMLElement} dial @param {string[]} lines */
const headline = (dial, ...[first, ...rest]) =>
  h("div", { class: "vital" }, dial, h("div", {}, h("strong", {}, first), rest.map(quiet)));

/** @param {Json} load */
function cpu({ cpu, load1, load5, load15, logical_cores, pressure }) {
  const busy = cpu && 100 - cpu.idle_percent - (cpu.iowait_percent ?? 0);
  const loads = [load1, load5, load15].map((load) => human("", load)).join(" · ");
  const stalled = pressure?.cpu?.some?.avg10;
  return [
    headline(
      gauge("CPU in use", busy),
      logical_cores ? counted(logical_cores, "core") : "Cores unknown",
      `Load ${loads}`,
      ...(stalled === undefined ? [] : [`Stalled ${percent(stalled)} of the time`]),
    ),
    ["user", "system", "iowait", "steal"].map((kind) => bar(kind, cpu?.[`${kind}_percent`])),
  ];
}

/** @param {string} label @param {number | undefined} part @param {number | undefined} whole */
function share(label, part, whole) {
  if (part === undefined || !whole) return bar(label, undefined);
  return bar(label, (100 * part) / whole, `${bytes(part)} of ${bytes(whole)}`);
}

/** @param {Json} result */
function memory({
  used_percent,
  used_bytes,
  total_bytes,
  available_bytes,
  swap_used_bytes,
  swap_total_bytes,
  meminfo,
}) {
  return [
    headline(
      gauge("Memory in use", used_percent),
      `${human("bytes", available_bytes)} available`,
      `of ${human("bytes", total_bytes)}`,
    ),
    share("used", used_bytes, total_bytes),
    share("page cache", meminfo?.Cached, total_bytes),
    share("dirty", meminfo?.Dirty, total_bytes),
    swap_total_bytes === 0 ? quiet("No swap.") : share("swap", swap_used_bytes, swap_total_bytes),
  ];
}

/** @param {Json} result */
function disks({ rows }) {
  // A filesystem that is mounted in several places is shown once, at its shortest path.
  const byDevice = Map.groupBy(/** @type {Json[]} */ (rows), ({ device }) => device);
  const filesystems = [...byDevice.values()].map((mounts) =>
    mounts.reduce((a, b) => (b.mount_point.length < a.mount_point.length ? b : a)),
  );
  const [fullest] = filesystems;
  if (!fullest) return undefined;
  const usage = (/** @type {Json} */ { mount_point, used_percent, size_bytes }) =>
    bar(
      printable(mount_point),
      used_percent,
      used_percent === undefined ? "unknown" : `${percent(used_percent)} of ${bytes(size_bytes)}`,
    );
  return [
    headline(
      gauge("The fullest filesystem", fullest.used_percent),
      printable(fullest.mount_point),
      `${human("bytes", fullest.available_bytes)} free`,
      fullest.used_percent === undefined ? "Its size cannot be read" : "The fullest filesystem",
    ),
    filesystems.slice(0, TOP_FILESYSTEMS).map(usage),
  ];
}

/** @param {string} title @param {string} sort @returns {Panel} */
function topProcesses(title, sort) {
  const fields = ["pid", "name", "user", "cpu_percent", "rss_bytes"];
  return {
    title,
    width: "half",
    everySeconds: 5,
    call: { tool: "list_processes", arguments: { sort, fields, limit: TOP_PROCESSES } },
    draw: ({ rows }, node) => rows.length > 0 && table(rows, title, { node, sort, isFixed: true }),
  };
}

/** @param {Json} result @param {string} node */
function errors(result, node) {
  const entries = result.rows.toReversed().map((/** @type {Json} */ { time, priority, unit, identifier, message }) => ({
    time,
    priority,
    ...((unit ?? identifier) && { unit: unit ?? identifier }),
    message,
  }));
  return rowsOr("None since the boot.", "Errors", result, entries, node);
}

/** One line on what the host is. @param {Json} system */
export function identity({ os, kernel_release, architecture, virtualization, uptime_seconds }) {
  const uptime = uptime_seconds !== undefined && `up ${seconds(uptime_seconds)}`;
  const parts = [os?.pretty_name, kernel_release, architecture, virtualization !== "none" && virtualization, uptime];
  return printable(parts.filter(Boolean).join(" · "));
}
