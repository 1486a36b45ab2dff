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
let photos = new Map(); // those on show, by image id, kept so that they don't blink

on("answer", render);
on("busy", () => state.answer || render());

function render() {
  const { answer, error, busy } = state;
  const results = error && !error.span ? [] : (answer?.results ?? []);
  const before = photos;
  photos = new Map(
    results.map(({ picture }) => [picture.id, before.get(picture.id) ?? photoOf(picture)]),
  );
  refill($("#ranking"), !answer && busy && !error ? placeholders(search.PAGE) : results.map(card));
  refill($("#results-end"), ending(results));
  $("#results").classList.toggle("stale", Boolean(error));
  $("#results-note").textContent = !results.length
    ? ""
    : error
      ? "For the last query that worked"
      : `Top ${results.length} of ${counted(state.collection.images, "image")}. Click a blob to refine.`;
}

const photoOf = (picture) => new Photo(picture, (choice, event) => offer(picture, choice, event));

function card(result) {
  const { picture, rank, score } = result;
  const matches = matchesOf(state.answer.tree, result);
  const photo = photos.get(picture.id);
  photo.mark(matches.flatMap((x) => x.marks));
  return html(
    "li",
    { class: "card", "data-image": picture.id, style: { "--ratio": ratio(picture) } },
    photo.element,
    html(
      "button",
      {
        class: "caption",
        title: "Why this image?",
        "data-key": `i${picture.id}`,
        onclick: () => inspect(picture, result),
      },
      html("span", { class: "rank" }, String(rank)),
      html("span", { class: "name" }, title(picture)),
      html("b", {}, score.toFixed(3)),
    ),
    html(
      "div",
      { class: "chips" },
      matches.map((match) =>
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
        ),
      ),
    ),
  );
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
