// DOM helpers. Strings become text nodes, so no file name or message is ever read as HTML.

export const $ = (selector) => document.querySelector(selector);

/** Make an element. `on…` attributes are listeners, and `style` maps properties to values. */
export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      for (const property of Object.entries(value)) element.style.setProperty(...property);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/** Replace an element's children. Those with the same `data-key` stay focused, or open. */
export function setChildren(parent, ...children) {
  const keyed = (key) => parent.querySelector(`[data-key="${key}"]`);
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const twins = (key) => [...parent.querySelectorAll(`[data-key="${key}"]`)];
  const place = twins(focused).indexOf(document.activeElement);
  const open = [...parent.querySelectorAll("details[open]")].map((x) => x.dataset.key);
  parent.replaceChildren(...present(children));
  for (const key of open) keyed(key)?.setAttribute("open", "");
  if (!focused) return;
  const similar = keyed(focused) ?? keyed(focused.split(" ")[0]);
  (twins(focused)[place] ?? similar ?? parent.querySelector("button"))?.focus();
}

/** A labelled slider from 0 to `max`. `change` gets each value as it moves. */
export function slider({ label, key, value, max, step, change, show = String }) {
  const output = html("output", { "aria-hidden": "true" });
  const input = html("input", {
    type: "range",
    min: 0,
    max: Math.max(max, value),
    step,
    value,
    "data-key": key,
    oninput() {
      display(input.valueAsNumber);
      change(input.valueAsNumber);
    },
  });
  function display(number) {
    output.value = show(number);
    input.style.setProperty("--filled", number / input.max);
  }
  display(value);
  return html("label", { class: "slider" }, html("span", {}, label), input, output);
}

/** Return a box for an empty or failed view: a title, and advice on what to do. */
export const notice = (title, ...advice) =>
  html("div", { class: "notice" }, html("h3", {}, title), advice);

/** Return a notice of an error, with a button that calls `retry`. */
export const errorNotice = (error, retry) =>
  notice(
    capitalize(error.message),
    html("p", {}, error.hint ?? error.detail),
    button("Try again", retry),
  );

export const placeholders = (count) =>
  Array.from({ length: count }, () => html("li", { class: "card loading", "aria-hidden": "true" }));

let toastTimer;

/** Show a brief message. One of the kind "waiting" stays until it is hidden or replaced. */
export function toast(text, kind = "") {
  const element = $("#toast");
  element.hidePopover(); // so that it shows above a dialog opened since
  element.className = kind;
  element.showPopover();
  element.textContent = text;
  clearTimeout(toastTimer);
  if (kind !== "waiting") toastTimer = setTimeout(() => element.hidePopover(), kind ? 7000 : 2500);
}

/** Show a status message until a promise settles, and return its value. */
export function withStatus(text, promise) {
  toast(text, "waiting");
  return promise.finally(() => $("#toast").hidePopover());
}

/** Hide any error's message, which a new search has outdated. */
export const hideError = () => $("#toast.error")?.hidePopover();

export const showError = (error) => toast(errorText(error), "error");

/** Wrap a listener so that any error that it throws is shown to the user. */
export const catchErrors =
  (work) =>
  async (...given) => {
    try {
      await work(...given);
    } catch (error) {
      showError(error);
    }
  };

export const button = (label, onclick, attributes = {}) =>
  html("button", { type: "button", class: "button", ...attributes, onclick }, label);

/** Return a file's name, which may wrap anywhere but in its ending. */
export function fileName(name) {
  const [, start, ending] = name.match(/^(.*?)(.{0,3}\.\w{1,5})?$/su);
  return html("span", { class: "name" }, start, ending && html("span", {}, ending));
}

/** Close a dialog on a press outside it, but not on its scrollbar or as part of a double click. */
export function closeOnBackdrop(dialog) {
  dialog.onmousedown = ({ target, clientX: x, clientY: y, detail }) => {
    const { left, top, right, bottom } = dialog.getBoundingClientRect();
    const outside = x < left || x > right || y < top || y > bottom;
    if (target === dialog && outside && detail <= 1) dialog.close();
  };
}

/** Download a Blob under the file name `download` or, with none, open it in a new tab. */
export function saveOrOpen(blob, download) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download, target: !download && "_blank" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const errorText = (error) =>
  capitalize(error.message) + (error.hint ? `. ${error.hint}` : "");

export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);
export const percent = (fraction) =>
  fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const clamp = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);

/** Return where a pointer is in an SVG element, in 0..1 of its view box. */
export function pointIn(element, event) {
  const { width, height } = element.viewBox.baseVal;
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(
    element.getScreenCTM().inverse(),
  );
  return { x: point.x / width, y: point.y / height };
}
