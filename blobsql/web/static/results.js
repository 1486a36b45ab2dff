// The ranking: each image with its matching blobs outlined in their terms' colours.

import { $, counted, failed, html, notice, placeholders, refill } from "./dom.js";
import { inspect } from "./inspector.js";
import { matchesOf } from "./matches.js";
import { Photo, ratio } from "./photo.js";
import { offer } from "./picking.js";
import { title } from "./pictures.js";
import * as search from "./search.js";
import { on, state } from "./state.js";

const MOST_RESULTS = 960;
let cards = new Map(); // those on show, by image id

on("answer", render);
on("busy", () => state.answer || render());

function render() {
  const { answer, error, busy } = state;
  const results = error && !error.span ? [] : (answer?.results ?? []);
  const before = cards;
  cards = new Map(results.map((x) => [x.image_id, before.get(x.image_id) ?? card(x.picture)]));
  const elements = results.map((x) => cards.get(x.image_id)(x));
  arrange($("#ranking"), !answer && busy && !error ? placeholders(search.PAGE) : elements);
  refill($("#results-end"), ending(results));
  $("#results").classList.toggle("stale", Boolean(error));
  const note = error
    ? "For the last query that worked"
    : `Top ${results.length} of ${counted(state.collection.images, "image")}. Click a blob to refine.`;
  $("#results-note").textContent = results.length ? note : "";
}

/** Make these the children, moving few of them: the browser lays out anew each one that moves. */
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
  const photo = new Photo(picture, (choice, event) => offer(picture, choice, event));
  const [rank, score] = [html("span", { class: "rank" }), html("b", {})];
  const name = html("span", { class: "name" }, title(picture));
  const caption = html("button", { class: "caption", title: "Why this image?" }, rank, name, score);
  const chips = html("div", { class: "chips" });
  const attributes = {
    class: "card",
    "data-image": picture.id,
    style: { "--ratio": ratio(picture) },
  };
  const element = html("li", attributes, photo.element, caption, chips);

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
    photo.mark(matches.flatMap((x) => x.marks));
    rank.textContent = result.rank;
    score.textContent = result.score.toFixed(3);
    caption.onclick = () => inspect(picture, result);
    chips.replaceChildren(...matches.map(chip));
    return element;
  };
}

function ending(results) {
  const { answer, error, busy } = state;
  if (error && !error.span) return failed(error, () => search.repeat());
  if (error)
    return (
      !results.length &&
      notice("This query can't run", html("p", {}, "The fault is marked in its text."))
    );
  if (!answer)
    return (
      !busy &&
      notice(
        "Nothing to search for yet",
        html("p", {}, "Pick a blob in Browse, use a photo of yours, or place one in Sketch."),
      )
    );
  if (!results.length) return notice("No results", html("p", {}, "This collection has no images."));
  const more = () => search.repeat(Math.min(2 * answer.k, MOST_RESULTS));
  return (
    results.length === answer.k &&
    answer.k < MOST_RESULTS &&
    html("button", { class: "button", "data-key": "more", onclick: more }, "Show more")
  );
}
