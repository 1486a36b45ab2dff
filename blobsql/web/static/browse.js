// The Browse view: the user's uploads, then a collection's images, loaded as the page scrolls.

import * as api from "./api.js";
import { pick } from "./blob_menu.js";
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
  showError,
} from "./dom.js";
import { inspect } from "./inspector.js";
import { filteredIds } from "./name_filter.js";
import { aspectRatio, Photo } from "./photo_overlay.js";
import * as pictures from "./picture_cache.js";
import * as scroll from "./scroll_position.js";
import { on, state } from "./state.js";
import * as uploads from "./uploads.js";

const PAGE = 48;
let listing; // the last id shown, whether there may be more, and whether those are on their way

const nearEnd = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && loadMore(), {
  root: $("main"),
  rootMargin: "600px",
});

on("filter", () => {
  const { name, images } = state.collection;
  listing = { after: 0, hasMore: true, loading: false };
  $("#browse-title").textContent = name;
  $("#browse-note").textContent = "";
  setChildren($("#library"), placeholders(Math.min(images, 20)));
  setChildren($("#browse-end"));
  observeEnd();
});

on("counts", () => {
  const started = listing;
  if (!started) return;
  started.hasMore = true;
  observeEnd();
  filteredIds().then((among) => started === listing && showCount(among), showError);
});

function showCount(among) {
  const { images, recipe } = state.collection;
  $("#browse-note").textContent = among
    ? `${among.length.toLocaleString("en")} of ${counted(images, "image")}`
    : `${counted(images, "image")}, cut by the ${recipe} recipe`;
}

on("collection uploads", () => {
  $("#dropped").hidden = !uploads.photos().length;
  setChildren($("#dropped ul"), uploads.photos().map(card));
});

on("gone", (id) => $(`#library [data-image="${id}"]`)?.remove());

$("#forget").onclick = catchErrors(async () => {
  const kept = `${counted(uploads.photos().length, "photo")} and any boxes`;
  const where = `that you used in "${state.collection.name}"`;
  if (confirm(`Forget the ${kept} ${where}? Queries that name them will stop working.`))
    await uploads.forget();
});

function observeEnd() {
  nearEnd.disconnect(); // observing anew reports at once if the end is still in sight
  nearEnd.observe($(listing.after ? "#browse-end" : "#library")); // placeholders may hide the end
}

async function nextIds(among, after) {
  if (among) return among.filter((id) => id > after).slice(0, PAGE);
  const collection = state.collection.name;
  return (await api.get("images", { collection, after, limit: PAGE })).map((x) => x.id);
}

async function loadMore() {
  const started = listing;
  if (!started.hasMore || started.loading) return;
  Object.assign(started, { hasMore: false, loading: true });
  try {
    const among = await filteredIds();
    const ids = await nextIds(among, started.after);
    const found = await pictures.load(ids);
    if (started !== listing) return;
    showCount(among);
    if (!started.after) setChildren($("#library"));
    $("#library").append(...found.filter(Boolean).map(card));
    const empty = () => (among ? noneFound() : noImages(state.collection.name));
    setChildren($("#browse-end"), !started.after && !ids.length && empty());
    started.after = ids.at(-1) ?? started.after;
    started.hasMore ||= ids.length === PAGE;
    scroll.resume();
    observeEnd();
  } catch (error) {
    if (started !== listing) return;
    if (!started.after) setChildren($("#library"));
    started.hasMore = true;
    setChildren($("#browse-end"), errorNotice(error, loadMore));
  } finally {
    started.loading = false;
  }
}

function card(picture) {
  const photo = new Photo(picture, (choice, event) => pick(photo, choice, event));
  return html(
    "li",
    { class: "card", "data-image": picture.id, style: { "--ratio": aspectRatio(picture) } },
    photo.element,
    button(fileName(pictures.title(picture)), () => inspect(picture), {
      class: "caption",
      title: picture.path ?? picture.key,
    }),
  );
}

const noneFound = () =>
  notice("No such image", html("p", {}, "None has all of that in its name, folder or metadata."));

/** Return a notice on how to add images to an empty collection, or how to make the first one. */
export function noImages(collection) {
  const commands = collection
    ? `blobsql ingest ~/Pictures -c '${collection.replaceAll("'", "'\\''")}'`
    : "blobsql ingest ~/Pictures --recipe objects";
  return notice(
    "No images yet",
    html("p", {}, "Add some from a terminal, and they will show here."),
    html("pre", {}, commands),
    html("p", {}, "Or try the samples with ", html("code", {}, "blobsql demo"), "."),
  );
}
