// What a result leaves out. It goes above the data, so that a gap is never taken for health.
import { h } from "../lib/dom.js";
import { counted, printable } from "../lib/format.js";
import { notice } from "../lib/widgets.js";

/** @import { Json } from "../app/daemon.js" */

const SHOWN_AT_ONCE = 5;

/** The nodes that did not answer, and what could not be read. @param {Json} result */
export function gaps({ missing, missing_count, unavailable }) {
  /** @type {Json[]} */
  const named = missing ?? [];
  const [away, others] = [named.filter(({ silenced }) => silenced), named.filter(({ silenced }) => !silenced)];
  const othersCount = missing_count - away.length;
  return [
    othersCount > 0 && notice("bad", `${counted(othersCount, "node")} did not answer`, folded(others.map(missingNode))),
    away.length > 0 &&
      notice("info", `${counted(away.length, "node")} away under a silence`, folded(away.map(missingNode))),
    unavailable?.length > 0 && notice("warn", "Could not be read", folded(unavailable.map(unread))),
  ];
}

/** @param {Json} result */
export function truncation({ truncated, rows, findings, results, patterns, groups, matched, count, answered }) {
  const shown = (rows ?? findings ?? results ?? patterns)?.length;
  const all = results ? answered : (groups ?? (patterns ? undefined : (matched ?? count)));
  const extent =
    shown === undefined || all === undefined
      ? "there is more"
      : `${shown} of ${all} ${results ? "nodes" : "rows"} are shown`;
  return truncated ? notice("warn", `Truncated: ${extent}`) : undefined;
}

/** @param {Json} entry */
const missingNode = ({ node, why }) => h("li", {}, h("b", {}, printable(node)), `: ${printable(why)}`);

/** @param {Json} entry */
function unread({ what, why, fix, nodes, node_count }) {
  const others = node_count > nodes?.length ? ` and ${node_count - nodes.length} more` : "";
  return h(
    "li",
    {},
    h("b", {}, printable(what)),
    printable(`${nodes ? ` on ${nodes.join(", ")}${others}` : ""}: ${why}.`),
    !/^none\b/.test(fix) && h("span", { class: "fix" }, " Fix: ", withCode(fix)),
  );
}

/** A fix has its commands in backticks. @param {string} text */
const withCode = (text) =>
  printable(text)
    .split(/`([^`]+)`/)
    .map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {HTMLElement[]} items */
function folded(items) {
  const rest = items.slice(SHOWN_AT_ONCE);
  return [
    h("ul", {}, items.slice(0, SHOWN_AT_ONCE)),
    rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), h("ul", {}, rest)),
  ];
}
