// The first screen: is anything wrong?
import { href } from "../app/routes.js";
import { hrefOfView } from "../explorer/view.js";
import { fill, h, oncePerFrame, setText } from "../lib/dom.js";
import { ago, counted } from "../lib/format.js";
import { repeat } from "../lib/time.js";
import { badge, button, failure, quiet } from "../lib/widgets.js";
import { gaps } from "../result/notices.js";
import { findingLists, setAges } from "./findings.js";
import { STATES } from "./health.js";

/** @import { Health } from "./health.js" */
/** @import { Roster } from "./roster.js" */

const FIRST_FINDINGS = 50;
/** @type {Record<string, string>} */
const MEANINGS = {
  lost: "stopped sending heartbeats",
  silent: "did not answer the checks",
  ERROR: "could not be measured",
  BAD: "failing a check",
  WARN: "with a warning",
  left: "shut down",
  silenced: "away under a silence",
  unknown: "not checked yet",
  OK: "with no fault that counts",
};

/** @param {import("../app/shell.js").Context} context */
export function overviewPage({ roster, health, signal }) {
  const headline = h("h1");
  const checked = h("p", { class: "quiet" });
  const tally = h("div", { class: "tally" });
  const details = h("div", { class: "stack" });
  const ask = h(
    "a",
    { class: "button", href: href("chat", "", [["ask", "What is wrong in the fleet, and why?"]]) },
    "Ask why",
  );
  const verdict = h(
    "section",
    { class: "verdict card" },
    h(
      "header",
      {},
      h("div", {}, h("div", { "aria-live": "polite" }, headline), checked),
      h(
        "div",
        { class: "actions" },
        ask,
        button("Check now", () => health.checkAfresh()),
      ),
    ),
    tally,
  );
  let showsAll = false;
  let drawn = { tally: "", details: "" };

  function drawDetails() {
    const { report, problem } = health;
    const rows = report?.rows ?? [];
    const shown = [rows, report?.missing, report?.unavailable, problem, showsAll];
    const key = JSON.stringify(shown, (name, value) => (name === "age_seconds" ? undefined : value));
    if (key !== drawn.details) fillDetails(rows);
    drawn = { ...drawn, details: key };
    setAges(details, rows, health.checkedAt);
  }

  /** @param {import("../app/daemon.js").Json[]} rows */
  function fillDetails(rows) {
    const { report, problem } = health;
    const showAll = () => {
      showsAll = true;
      drawDetails();
    };
    const everyCheck = hrefOfView({ tool: "check_run", nodes: ["*"], args: {}, isMerged: true });
    fill(
      details,
      problem && failure("The checks could not be run", problem),
      report && gaps(report),
      report &&
        h(
          "section",
          { class: "card panel" },
          h("header", {}, h("h2", {}, "Findings, worst first"), h("a", { href: everyCheck }, "Every check")),
          rows.length
            ? findingLists(showsAll ? rows : rows.slice(0, FIRST_FINDINGS))
            : quiet("None on the nodes that answered. Each node's page says what no check covers."),
          !showsAll && rows.length > FIRST_FINDINGS && button(`Show all ${rows.length}`, showAll),
          report.truncated && quiet(`These are the worst ${rows.length} of ${report.matched}.`),
        ),
    );
  }

  function draw() {
    const counts = countByState(roster, health);
    const [state, sentence] = judge(counts, roster, health);
    verdict.dataset.state = state;
    ask.hidden = state === "OK" || state === "unknown";
    setText(headline, sentence);
    const last = health.report
      ? `${health.report.answered.toLocaleString("en")} of ${counted(health.report.asked, "node")} answered, ${ago(health.checkedAt)}`
      : "";
    setText(checked, [last, health.isChecking && "checking…"].filter(Boolean).join(" · "));
    if (String(counts) !== drawn.tally) fill(tally, tallyParts(counts));
    drawn = { ...drawn, tally: String(counts) };
  }

  roster.addEventListener("change", oncePerFrame(draw), { signal });
  health.addEventListener("change", draw, { signal });
  health.addEventListener("change", drawDetails, { signal });
  repeat(1000, signal, draw);
  drawDetails();
  return h("div", { class: "page" }, verdict, details);
}

/** Worst first. @param {Roster} roster @param {Health} health @returns {[string, number][]} */
function countByState(roster, health) {
  const groups = Map.groupBy(roster.members.values(), (member) => health.stateOf(member));
  return STATES.flatMap((state) => (groups.has(state) ? [[state, groups.get(state)?.length ?? 0]] : []));
}

/** It says that all is well only on fresh and complete evidence. @param {[string, number][]} counts @param {Roster} roster @param {Health} health @returns {[state: string, sentence: string]} */
function judge(counts, roster, { report, problem }) {
  if (problem || roster.link === "stale" || roster.link === "refused")
    return ["unknown", "The fleet's health is unknown"];
  const troubled = counts.filter(([state]) => !["OK", "unknown", "silenced"].includes(state));
  const count = troubled.reduce((sum, [, nodes]) => sum + nodes, 0);
  const total = roster.members.size;
  if (troubled[0]) {
    const subject = total === 1 ? "This node" : `${count.toLocaleString("en")} of ${counted(total, "node")}`;
    return [troubled[0][0], `${subject} ${count === 1 ? "needs" : "need"} attention`];
  }
  if (report?.worst !== "OK" || counts.some(([state]) => state === "unknown"))
    return ["unknown", "Checking the fleet…"];
  if (report.unavailable) return ["OK", "Nothing is wrong in what could be read"];
  const hasSilenced = report.rows.length > 0 || counts.some(([state]) => state === "silenced");
  return ["OK", hasSilenced ? "Nothing is wrong but what is silenced" : "Nothing is wrong"];
}

/** @param {[string, number][]} counts */
function tallyParts(counts) {
  const segments = counts.map(([state, count]) => h("span", { "data-state": state, "--share": count }));
  const legend = counts.map(([state, count]) =>
    h("li", {}, h("strong", {}, count), badge(state), h("span", { class: "quiet" }, MEANINGS[state])),
  );
  return [h("div", { class: "segments" }, segments), h("ul", {}, legend)];
}
