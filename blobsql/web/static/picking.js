// Turn a blob or a box on a photo into a term.

import { $, clamp, complain, html } from "./dom.js";
import { exampleOf } from "./pictures.js";
import * as search from "./search.js";
import * as uploads from "./uploads.js";

export const WAYS = [
  { label: "More like this", keyword: "AND", operator: "AND" },
  { label: "Or like this", keyword: "OR", operator: "OR" },
  { label: "Less like this", keyword: "NOT", operator: "AND", negated: true },
];

/** Add a picture's `{ blob }` or `{ box }`, or with neither the whole of it, in one of the WAYS. */
export async function take(picture, { blob, box }, way = WAYS[0]) {
  try {
    const example = box ? await uploads.addBox(picture, box) : exampleOf(picture, blob);
    $("#inspector").close();
    search.add(example, way.operator, way.negated);
  } catch (error) {
    complain(error);
  }
}

/** Ask, beside the pointer, in which way to add it. The promise ends when the menu closes. */
export function offer(picture, choice, event) {
  const menu = $("#menu");
  const item = (way) =>
    html(
      "button",
      {
        onclick() {
          menu.hidePopover();
          take(picture, choice, way);
        },
      },
      way.label,
      html("code", {}, way.keyword),
    );
  menu.hidePopover();
  menu.replaceChildren(...WAYS.map(item));
  menu.showPopover();
  menu.style.left = `${clamp(event.clientX, 8, innerWidth - menu.offsetWidth - 8)}px`;
  menu.style.top = `${clamp(event.clientY, 8, innerHeight - menu.offsetHeight - 8)}px`;
  menu.firstChild.focus();
  return new Promise((closed) => menu.addEventListener("beforetoggle", closed, { once: true }));
}
