// One node, with no model needed. Each panel loads by itself, so a stuck source holds up no other.
import { callNode } from "../app/daemon.js";
import { href } from "../app/routes.js";
import { hrefOfCall } from "../explorer/view.js";
import { fill, h, oncePerFrame, setText } from "../lib/dom.js";
import { printable } from "../lib/format.js";
import { repeat } from "../lib/time.js";
import { badge, button, chips, failure, messageOf, notice, quiet } from "../lib/widgets.js";
import { gaps } from "../result/notices.js";
import { historyPanel } from "./history.js";
import { identity, PANELS } from "./panels.js";

/** @import { Json } from "../app/daemon.js" */
/** @import { Member } from "../fleet/roster.js" */

/** @param {import("../app/shell.js").Context} context */
export function nodePage({ subject, roster, health, signal }) {
  const marks = h("span", { class: "marks" });
  const about = h("p", { class: "quiet" });
  const absence = h("div");
  const panels = h("div", { class: "panels" });
  let isPaused = false;
  let watch = new AbortController();
  let drawn = "";

  const pauser = button("Pause", () => {
    isPaused = !isPaused;
    pauser.textContent = isPaused ? "Resume" : "Pause";
  });

  /** @param {Member} member */
  function startPanels(member) {
    const until = AbortSignal.any([signal, watch.signal]);
    /** @param {import("./panels.js").Panel} panel @param {AbortSignal} end */
    const show = (panel, end) => livePanel(panel, member, end, () => isPaused);
    const shown = PANELS.map((panel) => show(panel, until));
    const aboveProcesses = PANELS.findIndex(({ width }) => width === "half");
    panels.replaceChildren(...shown.toSpliced(aboveProcesses, 0, historyPanel(show, until)));
    const describe = () => callNode(member.id, { tool: "system_info", arguments: {} }, until).then(identity, messageOf);
    repeat(60_000, until, async () => {
      const text = await describe();
      if (!until.aborted) setText(about, text);
    });
  }

  /** The id of the node whose panels are being refreshed. */
  let watched = "";
  function draw() {
    const member = roster.find(subject);
    const state = member && health.stateOf(member);
    const key = JSON.stringify([member?.id, state, member?.labels, roster.members.size > 0 && !member && roster.link]);
    if (key === drawn) return;
    drawn = key;
    fill(marks, state && badge(state), member && chips(member.labels.map(printable)));
    fill(
      absence,
      member
        ? member.status !== "alive" && goneNotice(member, state === "silenced", panels.hasChildNodes())
        : roster.link === "live" && failure("No node has this name", "It may have been forgotten, or renamed."),
    );
    const alive = member?.status === "alive" ? member : undefined;
    panels.classList.toggle("outdated", !alive);
    if ((alive?.id ?? "") === watched) return;
    watched = alive?.id ?? "";
    watch.abort();
    watch = new AbortController();
    if (alive) startPanels(alive);
  }

  roster.addEventListener("change", oncePerFrame(draw), { signal });
  health.addEventListener("change", draw, { signal });
  draw();
  const ask = href("chat", "", [["ask", `Is anything wrong on the node ${JSON.stringify(subject)}? Find the cause.`]]);
  const title = h("div", {}, h("div", { class: "titled" }, h("h1", {}, printable(subject)), marks), about);
  const actions = h("div", { class: "actions" }, h("a", { class: "button", href: ask }, "Ask about it"), pauser);
  return h("div", { class: "page wide" }, h("header", {}, title, actions), absence, panels);
}

/** @param {Member} member @param {boolean} isSilenced @param {boolean} hasReadings */
function goneNotice({ status, seenAt }, isSilenced, hasReadings) {
  const since = `It was last heard from on ${new Date(seenAt).toLocaleString()}.`;
  const more = [isSilenced && " A silence covers its absence.", hasReadings && " Below are its last readings."];
  const title = status === "left" ? "This node has shut down" : "This node is lost";
  return notice(isSilenced ? "info" : "bad", title, h("p", {}, since, more));
}

/** @param {import("./panels.js").Panel} panel @param {Member} member @param {AbortSignal} signal @param {() => boolean} isPaused */
function livePanel(panel, member, signal, isPaused) {
  const { title, width, everySeconds, call, related, fresh, elsewhere, control, draw } = panel;
  const problem = h("div");
  const body = h("div", { class: "readings" }, quiet("Loading…"));
  const explore = h("a", { href: hrefOfCall(call, member.name), "aria-label": `Explore: ${title}` }, "Explore");
  let drawn = "";
  let triedAt = Number.NEGATIVE_INFINITY;
  /** The call that the user has asked for, until it is answered. @type {typeof fresh} */
  let wanted;
  const checkNow = button("Check now", () => {
    wanted = fresh;
    setText(checkNow, "Checking…");
  });

  repeat(1000, signal, async () => {
    const selection = getSelection();
    const isBeingCopied = selection?.type === "Range" && selection.containsNode(body, true);
    const isDue = performance.now() - triedAt >= everySeconds * 1000;
    if (!wanted && (!isDue || (drawn && (document.hidden || isPaused() || isBeingCopied)))) return;
    const asked = wanted;
    triedAt = performance.now();
    try {
      const [result, more] = await Promise.all([
        callNode(member.id, asked ?? call, signal),
        related && callNode(member.id, related, signal),
      ]);
      result.unavailable &&= result.unavailable.filter((/** @type {Json} */ { what }) => !elsewhere?.test(what));
      const text = JSON.stringify([result, more]);
      if (text !== drawn) fill(body, gaps(result), ...[draw(result, member.name, more)].flat());
      drawn = text;
      fill(problem);
      body.classList.remove("outdated");
    } catch (error) {
      if (signal.aborted) return;
      fill(
        problem,
        notice("bad", drawn ? "These readings are old" : "No answer", h("p", {}, printable(messageOf(error)))),
      );
      if (!drawn) fill(body);
      body.classList.add("outdated");
    }
    if (asked) {
      wanted = undefined;
      setText(checkNow, "Check now");
    }
  });
  return h(
    "section",
    { class: `card panel ${width}`, "aria-label": title },
    h("header", {}, h("h2", {}, title), control, fresh && checkNow, explore),
    problem,
    body,
  );
}
