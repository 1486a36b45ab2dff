// Clicking a blob or dragging a box: the menu that makes it a new term, or a mark for a term.

import { $, button, catchErrors, clamp, html, setChildren, withStatus } from "./dom.js";
import { markExample } from "./marking.js";
import { closeUp } from "./photo_overlay.js";
import { exampleName, exampleOf, isWhole, reload, summary } from "./picture_cache.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { emit, state, termColor } from "./state.js";
import * as teaching from "./teaching.js";
import * as uploads from "./uploads.js";

const MOST_TEACHABLE = 3;
const MOST_STACKED = 10;
const OVERLAP = 4; // pixels. With the pointer inside it, a double click doesn't dismiss the menu.
const menu = $("#menu");

/** Return the example for a picture's `{ blob }` or `{ box }`, or with neither for all of it. */
async function exampleFor(picture, { blob, box }) {
  const [now] = await Promise.all([reload(picture), search.untilParsed()]);
  if (blob?.id && !now.blobs.some((x) => x.id === blob.id))
    throw new Error("this photo's blobs have changed; reload the page");
  return box
    ? withStatus("Describing the box…", uploads.addBox(picture, box))
    : exampleOf(picture, blob);
}

/** Add a term to the query for a chosen blob, box or whole picture. */
export const addTerm = catchErrors(async (picture, choice, operator = "AND", negated = false) => {
  const node = trees.like(await exampleFor(picture, choice), negated);
  emit("picked");
  await search.add(node, operator);
});

const takeLabel = catchErrors(async (name) => {
  await search.untilParsed();
  emit("picked");
  await search.add(trees.label(name));
});

/** Mark a choice good or bad for the term at `place` in a tree, or add a term if there is none. */
const teach = catchErrors(async (tree, picture, choice, place, kind) => {
  await markExample(tree, picture, await exampleFor(picture, choice), place, kind);
  emit("picked");
  search.treeChanged();
});

/** Return the places of the terms that a choice can teach: those that matched it, or else any. */
function teachablePlaces({ blob, box }, marks) {
  const all = trees.leaves(state.tree);
  const suits = (node) => teaching.isTeachable(node) && isWhole(node.example) === !(blob || box);
  const wanted = trees.terms(state.tree).filter((x) => !x.against);
  const outlining = marks.filter((x) => x.blob === blob).map((x) => all[x.place]);
  const [own, any] = [outlining, wanted.flatMap((x) => trees.leaves(x.node))].map((nodes) =>
    [...new Set(nodes)].filter((node) => node && suits(node)),
  );
  return (own.length ? own : any).slice(0, MOST_TEACHABLE).map((node) => all.indexOf(node));
}

/** Search for a choice at once if there is no query and one blob, and else open the menu. */
export const pick = (photo, choice, event, marks = []) =>
  state.tree || choice.blobs?.length > 1
    ? openMenu(photo, choice, event, marks)
    : addTerm(photo.picture, choice);

/** Open the menu for a choice beside the pointer. The promise resolves when it closes. */
export function openMenu(photo, choice, event, marks = []) {
  menu.hidePopover();
  ($("dialog[open]") ?? document.body).append(menu); // a modal dialog disables all else
  fill(photo, choice, marks);
  menu.showPopover();
  const { right, bottom } = event.target.getBoundingClientRect();
  const [x, y] = event.clientX ? [event.clientX, event.clientY] : [right, bottom]; // keyboard
  menu.style.left = `${clamp(x - OVERLAP, 8, innerWidth - menu.offsetWidth - 8)}px`;
  menu.style.top = `${clamp(y - OVERLAP, 8, innerHeight - menu.offsetHeight - 8)}px`;
  menu.querySelector(".way").focus({ preventScroll: true });
  return new Promise((closed) => menu.addEventListener("beforetoggle", closed, { once: true }));
}

function fill(photo, choice, marks) {
  const { picture } = photo;
  const { blob, blobs = [] } = choice;
  const shownTree = state.answer?.tree ?? state.tree;
  const menuItem = (label, note, act) =>
    button(
      [label, note],
      () => {
        menu.hidePopover();
        act();
      },
      { class: "way" },
    );
  const code = (text, style = {}) => html("code", { style }, text);
  const teachingItems = (place) => {
    const node = trees.leaves(state.tree)[place];
    const name = node && exampleName(teaching.originOf(node));
    const note = () => node && code(name, { color: termColor(place) });
    return [
      menuItem("More like this", note(), () => teach(shownTree, picture, choice, place, "good")),
      menuItem("Less like this", note(), () => teach(shownTree, picture, choice, place, "bad")),
    ];
  };
  const stackedBlob = (other) =>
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
    (x, place) => place < MOST_STACKED - 1 || x === blob || !blobs[place + 1],
  );
  const places = state.tree ? teachablePlaces(choice, marks) : [];
  setChildren(
    menu,
    blobs.length > 1 && [html("div", { class: "stack" }, shown.map(stackedBlob)), html("hr", {})],
    state.tree
      ? [
          (places.length ? places : [-1]).map(teachingItems),
          html("hr", {}),
          menuItem("With this too", code("AND"), () => addTerm(picture, choice)),
          menuItem("Or with this", code("OR"), () => addTerm(picture, choice, "OR")),
          menuItem("Without this", code("NOT"), () => addTerm(picture, choice, "AND", true)),
        ]
      : menuItem("Search for this", null, () => addTerm(picture, choice)),
    blob?.label && menuItem("With this label", code(blob.label), () => takeLabel(blob.label)),
  );
}
