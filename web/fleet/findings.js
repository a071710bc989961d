// Findings as a list, each with its remedy and the call that looks deeper.
import { href } from "../app/routes.js";
import { hrefOfCall } from "../explorer/view.js";
import { h, setText } from "../lib/dom.js";
import { ago, counted, printable } from "../lib/format.js";
import { badge, outsideLink, quiet } from "../lib/widgets.js";

/** @import { Json } from "../app/daemon.js" */

/** @param {Json[]} findings @param {string} [node] whose they are, if they do not say */
function findingList(findings, node) {
  const items = findings.map((finding) => findingItem(finding, node));
  const list = h("ul", { class: "findings" }, items);
  setAges(list, findings, Date.now());
  return list;
}

/** Those that count, and then the silenced ones under a heading of their own. @param {Json[]} findings @param {string} [node] */
export function findingLists(findings, node) {
  const [counting, silenced] = [false, true].map((is) => findings.filter(({ silenced }) => Boolean(silenced) === is));
  return [
    counting.length > 0 && findingList(counting, node),
    silenced.length > 0 && [
      h("p", { class: "caption" }, `${counted(silenced.length, "silenced finding")}, not counted`),
      findingList(silenced, node),
    ],
  ];
}

/** What OK says nothing of. @param {Json[] | undefined} entries */
export function notCovered(entries) {
  // The sources that share a reason are named together, as are the ports of the services that share a name.
  const groups = Map.groupBy(entries ?? [], ({ name, why }) => why ?? name);
  const parts = [...groups].map(([shared, group]) => {
    if (group[0].why) return `${group.map(({ name }) => name).join(", ")} (${shared})`;
    const ports = group.flatMap(({ ports }) => ports ?? []);
    return ports.length > 0 ? `${shared} (port ${ports.join(", ")})` : shared;
  });
  return parts.length > 0 ? quiet(printable(`Not covered by any check: ${parts.join("; ")}.`)) : undefined;
}

/** When each finding that is shown was measured, by this browser's clock. @type {WeakMap<Element, number>} */
const measuredAt = new WeakMap();

/** @param {Element} age */
const showAge = (age) => setText(age, `measured ${ago(measuredAt.get(age) ?? 0)}`);

setInterval(() => document.querySelectorAll(".findings .measured").forEach(showAge), 1000);

/**
 * Gives the findings under `parent` their ages. Drawing them again for that would take away a selection.
 * @param {Element} parent @param {Json[]} findings in the order shown @param {number} receivedAt
 */
export function setAges(parent, findings, receivedAt) {
  parent.querySelectorAll(".measured").forEach((age, at) => {
    measuredAt.set(age, receivedAt - (findings[at]?.age_seconds ?? 0) * 1000);
    showAge(age);
  });
}

/** @param {Json} finding */
function circumstances({ since, silenced_by }) {
  const parts = [
    since && `since ${new Date(since).toLocaleString()} · `,
    h("span", { class: "measured" }),
    silenced_by && printable(` · ${silenced_by}`),
  ];
  return h("p", { class: "quiet" }, parts);
}

/** @param {Json} finding @param {string} [ownNode] */
function findingItem(finding, ownNode) {
  const { node, check, aspect, target, status, message, remediation, runbook, next, silenced } = finding;
  return h(
    "li",
    { class: silenced ? "silenced" : undefined },
    badge(status),
    h(
      "div",
      {},
      h(
        "p",
        { class: "subject" },
        node && h("a", { href: href("node", node) }, printable(node)),
        h("span", { class: "quiet" }, printable(aspect ? `${check} · ${aspect}` : check)),
        h("code", {}, printable(target ?? "")),
        silenced && h("span", { class: "chip" }, "silenced"),
      ),
      h("p", {}, printable(message ?? "")),
      remediation && h("p", { class: "quiet" }, printable(remediation)),
      circumstances(finding),
    ),
    h(
      "p",
      { class: "links" },
      runbook && (outsideLink(runbook, "Runbook") ?? h("span", { class: "quiet" }, printable(runbook))),
      next && h("a", { href: hrefOfCall(next, node ?? ownNode), title: next.tool }, "Look deeper"),
    ),
  );
}
