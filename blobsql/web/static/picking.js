// Turn a blob or a box on a photo into a term, or into a mark that teaches one.

import { $, awaiting, button, clamp, html, refill, trying } from "./dom.js";
import * as lessons from "./lessons.js";
import { closeUp } from "./photo.js";
import { current, exampleName, exampleOf, isWhole, summary } from "./pictures.js";
import * as search from "./search.js";
import { announce, state, termColor } from "./state.js";
import * as trees from "./tree.js";
import * as uploads from "./uploads.js";

const MOST_PUPILS = 3;
const MOST_UNDER = 10;
const menu = $("#menu");

/** Return the example for a picture's `{ blob }` or `{ box }`, or with neither for all of it. */
async function chosen(picture, { blob, box }) {
  const [now] = await Promise.all([current(picture), search.readable()]);
  if (blob?.id && !now.blobs.some((x) => x.id === blob.id))
    throw new Error("this photo's blobs have changed; reload the page");
  return box
    ? awaiting("Describing the box…", uploads.addBox(picture, box))
    : exampleOf(picture, blob);
}

export const take = trying(async (picture, choice, operator = "AND", negated = false) => {
  const node = trees.like(await chosen(picture, choice), negated);
  announce("picked");
  await search.add(node, operator);
});

const takeLabel = trying(async (name) => {
  await search.add(trees.label(name));
  announce("picked");
});

/** Teach the example at a place in the query. Where none can be taught, start a term that can. */
const teach = trying(async (picture, choice, place, kind) => {
  const example = await chosen(picture, choice);
  const pupil = trees.leaves(state.tree)[place];
  const node = pupil ?? trees.like(kind === "good" ? example : bestOther(picture, choice));
  if (pupil || kind === "bad") await lessons.teach(node, example, kind);
  announce("picked");
  search.refine(pupil ? state.tree : trees.added(state.tree, "AND", node));
});

/** Return what the best result but this one matched with, to stand for what is wanted. */
export function bestOther(picture, { blob, box }) {
  const best = state.answer?.results.find((x) => x.image_id !== picture.id);
  const id = best?.matches.find((x) => x.blob_id && !x.steps)?.blob_id;
  if (!best || ((blob || box) && !id)) throw new Error("mark a good one first");
  return blob || box ? { blob: id } : { image: best.image_id };
}

/** Return the places of the examples that a choice can teach: those that outline it, or any. */
function pupils({ blob, box }, marks) {
  const all = trees.leaves(state.tree);
  const suits = (node) => lessons.isTeachable(node) && isWhole(node.example) === !(blob || box);
  const wanted = trees.terms(state.tree).filter((x) => !x.against);
  const outlining = marks.filter((x) => x.blob === blob).map((x) => all[x.place]);
  const [own, any] = [outlining, wanted.flatMap((x) => trees.leaves(x.node))].map((nodes) =>
    [...new Set(nodes)].filter((node) => node && suits(node)),
  );
  return (own.length ? own : any).slice(0, MOST_PUPILS).map((node) => all.indexOf(node));
}

/** Take a choice at once if it can only mean "search for this", and otherwise ask. */
export const pick = (photo, choice, event, marks = []) =>
  state.tree || choice.blobs?.length > 1
    ? offer(photo, choice, event, marks)
    : take(photo.picture, choice);

/** Ask, beside the pointer, what to do with a choice. The promise ends when the menu closes. */
export function offer(photo, choice, event, marks = []) {
  menu.hidePopover();
  ($("dialog[open]") ?? document.body).append(menu); // all outside a dialog is inert
  fill(photo, choice, marks);
  menu.showPopover();
  const { right, bottom } = event.target.getBoundingClientRect();
  const [x, y] = event.clientX ? [event.clientX, event.clientY] : [right, bottom]; // or a key's
  menu.style.left = `${clamp(x, 8, innerWidth - menu.offsetWidth - 8)}px`;
  menu.style.top = `${clamp(y, 8, innerHeight - menu.offsetHeight - 8)}px`;
  menu.querySelector(".way").focus();
  return new Promise((closed) => menu.addEventListener("beforetoggle", closed, { once: true }));
}

function fill(photo, choice, marks) {
  const { picture } = photo;
  const { blob, blobs = [] } = choice;
  const way = (label, note, act) =>
    button(
      [label, note],
      () => {
        menu.hidePopover();
        act();
      },
      { class: "way" },
    );
  const code = (text, style = {}) => html("code", { style }, text);
  const teaching = (place) => {
    const node = trees.leaves(state.tree)[place];
    const name = node && exampleName(lessons.of(node)?.from ?? node.example);
    const note = () => node && code(name, { color: termColor(place) });
    return [
      way("More like this", note(), () => teach(picture, choice, place, "good")),
      way("Less like this", note(), () => teach(picture, choice, place, "bad")),
    ];
  };
  const under = (other) =>
    button(
      closeUp(picture, other),
      () => {
        photo.light(other);
        fill(photo, { blob: other, blobs }, marks);
      },
      {
        class: "under",
        "aria-label": `Blob ${other.number}: ${summary(other)}`,
        "aria-pressed": String(other === blob),
        "data-key": other.number,
        onpointerenter: () => photo.light(other),
        onpointerleave: () => photo.light(blob),
      },
    );
  const shown = blobs.filter(
    (x, place) => place < MOST_UNDER - 1 || x === blob || !blobs[place + 1],
  );
  const places = state.tree ? pupils(choice, marks) : [];
  refill(
    menu,
    blobs.length > 1 && [html("div", { class: "stack" }, shown.map(under)), html("hr", {})],
    state.tree
      ? [
          (places.length ? places : [-1]).map(teaching),
          html("hr", {}),
          way("With this too", code("AND"), () => take(picture, choice)),
          way("Or with this", code("OR"), () => take(picture, choice, "OR")),
          way("Without this", code("NOT"), () => take(picture, choice, "AND", true)),
        ]
      : way("Search for this", null, () => take(picture, choice)),
    blob?.label && way("With this label", code(blob.label), () => takeLabel(blob.label)),
  );
}
