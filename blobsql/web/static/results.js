// The Results view: the ranked images, with matching blobs outlined in their terms' colours.

import { openMenu } from "./blob_menu.js";
import {
  $,
  button,
  catchErrors,
  counted,
  errorNotice,
  fileName,
  html,
  notice,
  placeholders,
  setChildren,
} from "./dom.js";
import { inspect } from "./inspector.js";
import { markResult, verdictOn } from "./marking.js";
import { aspectRatio, Photo } from "./photo_overlay.js";
import { title } from "./picture_cache.js";
import { leaves } from "./query_tree.js";
import * as search from "./search.js";
import { on, PAGE_SIZE, state } from "./state.js";
import { isUnknownLabel } from "./term_cards.js";
import { matchesOf } from "./term_matches.js";
import * as urlState from "./url_state.js";

const SIGNS = { good: "✓", bad: "✕" };
const MOST_ADDED = 960; // by one press of "Show more"
const ranking = $("#ranking");
let cards = new Map(); // those on show, by picture

const shownResults = () => (state.error && !state.error.span ? [] : (state.answer?.results ?? []));

on("answer", render);
on("busy", () => state.answer || render());
on("counts vocabulary", describe);

function render() {
  const { answer, error, busy } = state;
  const [results, before, refocus] = [shownResults(), cards, focusKeeper()];
  cards = new Map(results.map(({ picture }) => [picture, before.get(picture) ?? card(picture)]));
  const elements = results.map((x) => cards.get(x.picture)(x));
  arrange(ranking, !answer && busy && !error ? placeholders(PAGE_SIZE) : elements);
  $("#results").classList.toggle("stale", Boolean(error));
  describe();
  refocus();
}

/** Say what the results are the best of, and fill in what goes under them. */
function describe() {
  const [{ answer, error, collection }, results] = [state, shownResults()];
  setChildren($("#results-end"), footer(results));
  if (error || !answer)
    return setChildren($("#results-note"), results.length && "For the last query that worked");
  const searched = counted(answer.among?.length ?? answer.images, "image");
  setChildren(
    $("#results-note"),
    results.length && `Top ${results.length.toLocaleString("en")} of ${searched}`,
    results.length && answer.among && ` with “${answer.only}”`,
    collection.images !== answer.images &&
      button(`There are now ${counted(collection.images, "image")}. Search again`, search.repeat, {
        class: "link",
      }),
  );
}

/**
 * Return a function that gives the focus back to the result's button that has it now or, if that
 * result has gone, to the same button of the one in its place.
 */
function focusKeeper() {
  const focused = document.activeElement;
  if (!ranking.contains(focused)) return () => {};
  const [element, preventScroll] = [focused.closest(".card"), !focused.matches(":focus-visible")];
  const place = [...ranking.children].indexOf(element);
  return () => {
    const home = element.isConnected ? element : (ranking.children[place] ?? ranking.lastChild);
    home?.querySelector(`[data-key=${focused.dataset.key}]`)?.focus({ preventScroll });
  };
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
  const caption = button([rank, fileName(title(picture)), score], () => inspect(picture), {
    class: "caption",
    title: picture.path ?? picture.key,
    "data-key": "caption",
  });
  const [chips, verdicts] = [html("div", { class: "chips" }), html("div", { class: "verdicts" })];
  const attributes = {
    class: "card",
    "data-image": picture.id,
    style: { "--ratio": aspectRatio(picture) },
  };
  const foot = html("div", { class: "foot" }, verdicts, chips);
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
    setChildren(verdicts, markButtons(state.answer, result));
    return element;
  };
}

/** Return a result's two buttons. Pressing the one that is already on removes the mark. */
function markButtons(answer, result) {
  const verdict = verdictOn(result.picture);
  return Object.entries(SIGNS).map(([kind, sign]) =>
    button(
      sign,
      catchErrors(() => markResult(answer, result, kind)),
      {
        class: kind,
        title: `A ${kind} result`,
        "aria-label": `Mark ${title(result.picture)} ${kind}`,
        "aria-pressed": String(kind === verdict),
        "data-key": kind,
      },
    ),
  );
}

/** Say why an answer has no results. */
function whyNone({ tree, among, images }) {
  const unknown = leaves(tree).find(isUnknownLabel);
  if (!images) return "This collection has no images.";
  if (among?.length === 0) return "No image has that name or metadata.";
  if (unknown) return `No blob has the label “${unknown.label}”. Choose another on its card.`;
  return state.words && !state.collection.words
    ? "This collection can't be searched by what words mean, only by labels, names and dates."
    : "No image fits all of this. Remove a card, or change it.";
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
        "Type in the box, pick a blob in Browse, or place one in Sketch.",
      )
    );
  if (!results.length) return titledNotice("No results", whyNone(answer));
  function more() {
    state.k = Math.min(answer.k + Math.min(answer.k, MOST_ADDED), search.MOST_RESULTS);
    urlState.replace();
    search.repeat();
  }
  if (!answer.hasMore) return null;
  return answer.k < search.MOST_RESULTS
    ? button("Show more", more, { "data-key": "more" })
    : html("p", { class: "tip" }, "The page shows no more than these. Save the results for more.");
}
