// A collection's images, a page at a time by id, under the user's own photos.

import * as api from "./api.js";
import { $, counted, failed, html, notice, placeholders, refill } from "./dom.js";
import { inspect } from "./inspector.js";
import { Photo, ratio } from "./photo.js";
import { take } from "./picking.js";
import * as pictures from "./pictures.js";
import { on, state } from "./state.js";
import * as uploads from "./uploads.js";

const PAGE = 48;
let shelf; // the collection being listed, the last id shown, and whether to fetch more

const nearEnd = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && extend(), {
  root: $("main"),
  rootMargin: "600px",
});

on("collection", () => {
  const { name, images, recipe } = state.collection;
  shelf = { collection: name, after: 0, wanting: true };
  $("#browse-title").textContent = name;
  $("#browse-note").textContent = `${counted(images, "image")}, cut by the ${recipe} recipe`;
  refill($("#library"), placeholders(Math.min(images, 20)));
  refill($("#browse-end"));
  watch();
});

on("collection uploads", () => {
  $("#dropped").hidden = !uploads.photos().length;
  refill($("#dropped ul"), uploads.photos().map(card));
});

$("#forget").onclick = uploads.forget;

function watch() {
  nearEnd.disconnect(); // observing anew reports at once if the end is still in sight
  nearEnd.observe($(shelf.after ? "#browse-end" : "#library")); // placeholders may hide the end
}

async function extend() {
  const mine = shelf;
  if (!mine.wanting) return;
  mine.wanting = false;
  try {
    const listed = await api.get("images", {
      collection: mine.collection,
      after: mine.after,
      limit: PAGE,
    });
    const found = await pictures.load(listed.map((x) => x.id));
    if (mine !== shelf) return;
    if (!mine.after) refill($("#library"));
    $("#library").append(...found.map(card));
    refill($("#browse-end"), !mine.after && !found.length && noImages());
    Object.assign(mine, { after: found.at(-1)?.id, wanting: found.length === PAGE });
    watch();
  } catch (error) {
    if (!mine.after) refill($("#library"));
    mine.wanting = true;
    refill($("#browse-end"), failed(error, extend));
  }
}

function card(picture) {
  const photo = new Photo(picture, (choice) => take(picture, choice));
  return html(
    "li",
    { class: "card", style: { "--ratio": ratio(picture) } },
    photo.element,
    html(
      "button",
      { class: "caption", title: picture.path, onclick: () => inspect(picture) },
      html("span", { class: "name" }, pictures.title(picture)),
      html("span", { class: "count" }, counted(picture.blobs.length, "blob")),
    ),
  );
}

export const noImages = () =>
  notice(
    "No images yet",
    html("p", {}, "Add some from a terminal, then reload this page."),
    html("pre", {}, "blobsql ingest ~/Pictures"),
    html("p", {}, "Or try the samples with ", html("code", {}, "blobsql demo"), "."),
  );
