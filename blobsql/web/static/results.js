// The Results view: the ranked images, with matching blobs outlined in their terms' colours.

import * as api from "./api.js";
import { openMenu } from "./blob_menu.js";
import {
  $,
  button,
  catchErrors,
  counted,
  errorNotice,
  html,
  notice,
  placeholders,
  saveOrOpen,
  setChildren,
} from "./dom.js";
import { markButtons } from "./feedback_buttons.js";
import { inspect } from "./inspector.js";
import { aspectRatio, Photo } from "./photo_overlay.js";
import { title } from "./picture_cache.js";
import * as search from "./search.js";
import { on, PAGE_SIZE, state } from "./state.js";
import { matchesOf } from "./term_matches.js";
import * as urlState from "./url_state.js";

const SUFFIXES = { csv: "csv", coco: "json" };
let cards = new Map(); // those on show, by picture

on("answer", render);
on("busy", () => state.answer || render());

$("#export").onclick = catchErrors(async ({ target }) => {
  const { format } = target.dataset;
  if (!format) return;
  const { asked, k, among } = state.answer;
  const extent = $("#extent").value === "all" ? { min_score: state.collection.cutoff } : { k };
  const file = await api.file("export", { ...asked, ...extent, among, format });
  saveOrOpen(file, `results.${SUFFIXES[format]}`);
});

function render() {
  const { answer, error, busy, collection } = state;
  const results = error && !error.span ? [] : (answer?.results ?? []);
  const before = cards;
  cards = new Map(results.map(({ picture }) => [picture, before.get(picture) ?? card(picture)]));
  const elements = results.map((x) => cards.get(x.picture)(x));
  arrange($("#ranking"), !answer && busy && !error ? placeholders(PAGE_SIZE) : elements);
  setChildren($("#results-end"), footer(results));
  $("#results").classList.toggle("stale", Boolean(error));
  const searched = counted(answer?.among?.length ?? collection.images, "image");
  const note = error ? "For the last query that worked" : `Top ${results.length} of ${searched}`;
  $("#results-note").textContent = results.length ? note : "";
  $("#export").hidden = !results.length || Boolean(error);
  $("#extent [value=shown]").textContent = `these ${results.length}`;
  $("#extent [value=all]").textContent = `all that reach ${collection.cutoff}`;
}

/** Set an element's children, moving as few as possible, since each move costs a layout. */
function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  elements.forEach((element, place) => {
    if (parent.children[place + 1] === element) parent.children[place].remove();
    if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place]);
  });
}

/** Make an image's card. Return a function that shows a result in it, and returns its element. */
function card(picture) {
  let marks = [];
  const photo = new Photo(picture, (choice, event) => openMenu(photo, choice, event, marks));
  const [rank, score] = [html("span", { class: "rank" }), html("b", {})];
  const caption = button(
    [rank, html("span", { class: "name" }, title(picture)), score],
    () => inspect(picture),
    { class: "caption", title: picture.path ?? picture.key },
  );
  const [chips, verdicts] = [html("div", { class: "chips" }), html("div", { class: "verdicts" })];
  const attributes = {
    class: "card",
    "data-image": picture.id,
    style: { "--ratio": aspectRatio(picture) },
  };
  const foot = html("div", { class: "foot" }, chips, verdicts);
  const element = html("li", attributes, photo.element, caption, foot);

  const chip = (match) =>
    html(
      "span",
      {
        class: "chip",
        title: match.term,
        onpointerenter: () => photo.light(match.marks[0]?.blob),
        onpointerleave: () => photo.light(null),
      },
      match.dots(),
      match.score.toFixed(2),
    );

  return (result) => {
    const matches = matchesOf(state.answer.tree, result);
    marks = matches.flatMap((x) => x.marks);
    photo.mark(marks);
    rank.textContent = result.rank;
    score.textContent = result.score.toFixed(3);
    setChildren(chips, matches.map(chip));
    setChildren(verdicts, markButtons(result, matches));
    return element;
  };
}

/** Return what goes under the results: an error, a hint, or the button that shows more. */
function footer(results) {
  const { answer, error, busy } = state;
  const titledNotice = (title, advice) => notice(title, html("p", {}, advice));
  if (error && !error.span) return errorNotice(error, search.repeat);
  if (error)
    return (
      !results.length && titledNotice("This query can't run", "The fault is marked in its text.")
    );
  if (!answer)
    return (
      !busy &&
      titledNotice(
        "Nothing to search for yet",
        "Pick a blob in Browse, use a photo of yours, or place one in Sketch.",
      )
    );
  if (!results.length)
    return titledNotice(
      "No results",
      answer.among ? "No image has that name or metadata." : "This collection has no images.",
    );
  function more() {
    state.k = Math.min(2 * answer.k, search.MOST_RESULTS);
    urlState.replace();
    search.repeat();
  }
  return (
    results.length === answer.k &&
    answer.k < search.MOST_RESULTS &&
    button("Show more", more, { "data-key": "more" })
  );
}
