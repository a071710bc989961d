// The fleet's findings and each node's health, checked again on a timer and whenever a node comes or goes.
import { callTool } from "../app/daemon.js";
import { pause } from "../lib/time.js";
import { messageOf } from "../lib/widgets.js";

/** @import { Json } from "../app/daemon.js" */
/** @import { Member, Roster } from "./roster.js" */

/** By `severity`. */
const STATUSES = ["OK", "WARN", "BAD", "ERROR"];
/** What a node can show as, worst first. */
export const STATES = ["lost", "silent", "ERROR", "BAD", "WARN", "left", "silenced", "unknown", "OK"];
const PERIOD_MS = 30_000;
/** So that a fleet that is forming does not run its checks without rest. */
const REST_MS = 2000;

export class Health extends EventTarget {
  /** The merged findings that are not OK, with the silenced ones last. @type {Json | undefined} */
  report;
  checkedAt = 0;
  isChecking = false;
  /** Why the last check failed. */
  problem = "";
  /** @type {Map<string, string>} */
  #stateByName = new Map();
  /** The names of the nodes whose absence is silenced. @type {Set<string>} */
  #silenced = new Set();
  #wake = new AbortController();
  #wantsFreshRun = false;
  #roster;

  /** @param {Roster} roster */
  constructor(roster) {
    super();
    this.#roster = roster;
    roster.addEventListener("membership", () => this.refresh());
    this.#run();
  }

  refresh() {
    this.#wake.abort();
  }

  /** Has every node run its checks afresh, and not only give what it found last. */
  checkAfresh() {
    this.#wantsFreshRun = true;
    this.refresh();
  }

  /** @param {Member} member */
  stateOf(member) {
    const checked = (!this.problem && this.#stateByName.get(member.name)) || "unknown";
    const isAbsent = member.status !== "alive" || checked === "silent";
    if (isAbsent && this.#silenced.has(member.name)) return "silenced";
    return member.status === "alive" ? checked : member.status;
  }

  async #run() {
    for (;;) {
      await pause(PERIOD_MS, this.#wake.signal);
      this.#wake = new AbortController();
      this.isChecking = true;
      this.dispatchEvent(new Event("change"));
      this.problem = await this.#check().then(() => "", messageOf);
      this.isChecking = false;
      this.dispatchEvent(new Event("change"));
      await pause(REST_MS);
    }
  }

  async #check() {
    const known = [...this.#roster.members.values()];
    const asked = known.filter(({ status }) => status === "alive");
    const args = this.#wantsFreshRun ? { max_age_seconds: 0 } : {};
    this.#wantsFreshRun = false;
    const sort = ["silenced", "-severity", "check", "target", "aspect"];
    const report = await checkFleet({ where: ["severity > 0"], sort, limit: 1000 }, args);
    /** @type {Map<string, string>} */
    const states = new Map();
    // A node that a whole report does not mention is healthy. Any other proves nothing, so each node must say.
    const named = report.asked + (report.overdue_count ?? 0);
    const isWhole = !report.truncated && report.missing.length === report.missing_count && named === known.length;
    const worstOfEach = { group_by: ["node", "silenced"], fields: ["max(severity)"], limit: 100_000 };
    const each = isWhole ? report : await checkFleet(worstOfEach);
    if (isWhole) {
      for (const { name } of asked) states.set(name, "OK");
      for (const row of report.rows.filter(counts).toSorted(bySeverity)) states.set(row.node, row.status);
    } else {
      for (const { node } of each.rows) states.set(node, "OK");
      for (const row of each.rows.filter(counts)) states.set(row.node, STATUSES[row["max(severity)"]] ?? "unknown");
    }
    for (const { node } of each.missing) {
      if (asked.some(({ name }) => name === node)) states.set(node, "silent");
    }
    const silenced = report.answered < named ? await silencedNodes() : [];
    this.#silenced = new Set(silenced);
    [this.report, this.#stateByName, this.checkedAt] = [report, states, Date.now()];
  }
}

/** @param {Json} a @param {Json} b */
const bySeverity = (a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status);

/** @returns {Promise<string[]>} */
async function silencedNodes() {
  const query = { where: ["silenced = true"], fields: ["node"], limit: 100_000 };
  const { rows } = await callTool({ tool: "list_fleet", arguments: query });
  return rows.map((/** @type {Json} */ { node }) => node);
}

/** @param {Json} row */
const counts = ({ silenced }) => !silenced;

/** @param {Json} merge @param {Json} [args] */
const checkFleet = (merge, args = {}) =>
  callTool({ tool: "fleet_query", arguments: { tool: "check_run", arguments: args, merge } });
