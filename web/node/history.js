// What the node's recorder kept: charts, with what changed marked on them.
import { hrefOfCall } from "../explorer/view.js";
import { h } from "../lib/dom.js";
import { printable } from "../lib/format.js";
import { quiet, select } from "../lib/widgets.js";
import { chart, clock, describeChange, frameOf } from "../result/chart.js";
import { gaps } from "../result/notices.js";

/** @import { Json } from "../app/daemon.js" */
/** @import { Panel } from "./panels.js" */

/** @type {[since: string, label: string][]} */
const RANGES = [
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["24h", "Last day"],
  ["7d", "Last week"],
  ["30d", "Last 30 days"],
];
/** Each metric with its label, which a subject's name comes before. @type {Record<string, Record<string, string>>} */
const CHARTS = {
  CPU: { cpu_busy_percent: "busy", cpu_iowait_percent: "iowait", cpu_steal_percent: "steal" },
  Memory: { memory_used_bytes: "used", swap_used_bytes: "swap" },
  Pressure: { cpu_pressure_percent: "CPU", memory_pressure_percent: "memory", io_pressure_percent: "I/O" },
  "Disk I/O": { disk_read_bytes_per_second: "read", disk_write_bytes_per_second: "write" },
  Network: { network_rx_bytes_per_second: "in", network_tx_bytes_per_second: "out" },
  Filesystems: { filesystem_used_percent: "" },
};
const MARKED = 200;
const LISTED = 8;

/** @param {(panel: Panel, signal: AbortSignal) => HTMLElement} show @param {AbortSignal} signal */
export function historyPanel(show, signal) {
  const holder = h("div");
  const range = select(RANGES, RANGES[0][0]);
  range.ariaLabel = "Time range";
  let shown = new AbortController();
  function start() {
    shown.abort();
    shown = new AbortController();
    const since = range.value;
    const metrics = Object.values(CHARTS).flatMap(Object.keys);
    /** @type {Panel} */
    const panel = {
      title: "History",
      width: "full",
      everySeconds: since === "1h" ? 10 : 60,
      call: { tool: "read_history", arguments: { metrics, since, points: 120, limit: 100 } },
      related: { tool: "list_changes", arguments: { since, limit: MARKED } },
      // The charts show what this host has. Many have no swap, or no pressure.
      elsewhere: /^the metrics /,
      control: range,
      draw: (history, node, changes) => draw(history, changes ?? {}, since, node),
    };
    holder.replaceChildren(show(panel, AbortSignal.any([signal, shown.signal])));
  }
  range.addEventListener("change", () => {
    start();
    range.focus();
  });
  start();
  return holder;
}

/** @param {Json} history @param {Json} changes @param {string} range @param {string} node */
function draw(history, changes, range, node) {
  if (!history.series) return undefined;
  const frame = frameOf(history, changes.rows, node);
  const charts = Object.entries(CHARTS).map(([title, labels]) => {
    /** @type {Json[]} */
    const all = history.series.filter((/** @type {Json} */ { metric }) => metric in labels);
    const series = all.map((one) => ({
      ...one,
      label: printable(`${one.subject ?? ""} ${labels[one.metric]}`.trim()),
    }));
    return series.length > 0 && chart(title, series, frame);
  });
  /** @param {Json} change */
  const item = (change) =>
    h("li", { "data-kind": change.kind }, h("time", {}, clock(Date.parse(change.time), frame)), describeChange(change));
  // The charts already show where the history begins.
  const unavailable = changes.unavailable?.filter((/** @type {Json} */ { what }) => !what.startsWith("changes before"));
  const everyChange = hrefOfCall({ tool: "list_changes", arguments: { since: range } }, node);
  const marked = changes.truncated ? `; the newest ${changes.rows.length} are marked` : "";
  return [
    h("div", { class: "charts" }, charts),
    ...gaps({ unavailable }),
    changes.matched > 0
      ? h("ul", { class: "changes", "aria-label": "Changes" }, changes.rows.slice(0, LISTED).map(item))
      : !unavailable?.length && quiet("No change was recorded."),
    changes.matched > LISTED && h("p", {}, h("a", { href: everyChange }, `All ${changes.matched} changes`), marked),
  ];
}
