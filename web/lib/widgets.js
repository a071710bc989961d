// Small pieces that every view uses.
import { h } from "./dom.js";
import { printable } from "./format.js";

/** @import { Child } from "./dom.js" */

/** @param {string} label @param {(event: Event) => unknown} onclick @param {string} [kind] */
export const button = (label, onclick, kind) => h("button", { type: "button", class: kind, onclick }, label);

/** @param {string} state a check's status, or a node's */
export const badge = (state) => h("span", { class: "badge", "data-state": state }, state);

/** @param {"info" | "warn" | "bad"} tone @param {string} title @param {Child[]} details */
export const notice = (tone, title, ...details) =>
  h("div", { class: `notice ${tone}` }, h("strong", {}, title), ...details);

/** @param {string} title @param {unknown} error */
export function failure(title, error) {
  const element = notice("bad", title, h("p", {}, printable(messageOf(error))));
  element.role = "alert";
  return element;
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text */
export const quiet = (text) => h("p", { class: "quiet" }, text);

/** @param {string[]} labels */
export const chips = (labels) => labels.map((label) => h("span", { class: "chip" }, label));

let fieldCount = 0;

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** @param {[value: string, label: string][]} options @param {string} chosen */
export const select = (options, chosen) =>
  h(
    "select",
    {},
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

/** For names and values, which a phone's keyboard must not correct. @param {import("./dom.js").Attributes} attributes */
export const input = (attributes) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** @param {import("./dom.js").Attributes} attributes @param {() => unknown} submit @param {Child[]} children */
export function form(attributes, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, ...children);
}

/** Only a web address becomes a link. @param {string} url @param {Child} label */
export function outsideLink(url, label) {
  const target = URL.parse(url);
  if (!target || !/^https?:$/.test(target.protocol)) return undefined;
  return h("a", { href: target.href, title: target.href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const element = button(label, () => {
    const put = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text());
      event.preventDefault();
    };
    // navigator.clipboard does not exist on a page served over plain HTTP off loopback.
    document.addEventListener("copy", put);
    element.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
    document.removeEventListener("copy", put);
    setTimeout(() => element.replaceChildren(label), 1500);
  });
  element.ariaLive = "polite";
  return element;
}
