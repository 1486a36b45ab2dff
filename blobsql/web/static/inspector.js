// The inspector: a dialog with one picture, its metadata, a list of its blobs and its score.

import * as api from "./api.js";
import { addTerm, openMenu, pick } from "./blob_menu.js";
import { $, button, catchErrors, closeOnBackdrop, html, saveOrOpen, setChildren } from "./dom.js";
import { closeUp, Photo } from "./photo_overlay.js";
import { load, reload, summary, title } from "./picture_cache.js";
import { showExplanation } from "./score_explanation.js";
import * as search from "./search.js";
import { emit, on, state } from "./state.js";
import * as uploads from "./uploads.js";
import * as urlState from "./url_state.js";
import { hasTags } from "./vocabulary.js";

const MOST_LISTED = 12; // blobs, before the user asks for all
const dialog = $("#inspector");
let explain = null; // refreshes the explanation of the open picture's score
let tag = null; // and its tags

closeOnBackdrop(dialog);
dialog.onclose = () => {
  if (dialog.open || !state.photo) return;
  state.photo = null;
  urlState.leaveInspector();
};

on("picked gone", close);
on("answer", () => dialog.open && explain());
on("vocabulary", () => dialog.open && tag());

/** Open a picture in the inspector, and add a history entry. */
export const inspect = catchErrors(async (picture) => {
  open(await reload(picture));
  urlState.push();
});

/** Open the picture with this image id or upload's name, or close if there is none. */
export async function openByName(name) {
  const [picture] = /^\d+$/.test(name) ? await load([Number(name)]) : [uploads.recordWith(name)];
  if (picture) open(picture);
  else close();
}

export function close() {
  state.photo = null;
  dialog.close();
}

function open(picture) {
  let marks = [];
  const photo = new Photo(picture, (choice, event) => pick(photo, choice, event, marks), true);
  const reasons = html("section", { class: "why" });
  const tags = html("div", { class: "tags", role: "group", "aria-label": "What it shows" });
  const list = html("ul", { class: "blobs" });
  const row = (blob) => blobRow(photo, blob, () => marks);
  const listAll = () => setChildren(list, [null, ...picture.blobs].map(row));
  explain = () =>
    showExplanation(reasons, picture, (found) => {
      marks = found;
      photo.mark(marks);
    });
  tag = () => showTags(tags, photo);
  photo.outlineAll();
  setChildren(
    list,
    [null, ...picture.blobs.slice(0, MOST_LISTED)].map(row),
    picture.blobs.length > MOST_LISTED &&
      html(
        "li",
        {},
        button(`Show all ${picture.blobs.length} blobs`, listAll, { "data-key": MOST_LISTED + 1 }),
      ),
  );
  setChildren(
    dialog,
    html(
      "header",
      {},
      html("h2", { id: "inspector-title" }, title(picture)),
      html("p", {}, picture.id && `i${picture.id} · `, `${picture.width} × ${picture.height}`),
      button("×", () => dialog.close(), { class: "icon", "aria-label": "Close" }),
    ),
    html(
      "div",
      { class: "columns" },
      html(
        "div",
        {},
        photo.element,
        html("p", { class: "tip" }, "Click a blob, or drag a box, to search for it."),
        tags,
        picture.id && picture.path && originalButtons(picture),
        metadataList(picture),
      ),
      html("div", {}, reasons, html("h3", {}, "Its blobs"), list),
    ),
  );
  state.photo = picture.id ?? picture.name;
  if (!dialog.open) dialog.showModal();
  explain();
  tag();
}

/** Fill an element with words for what a stored photo shows. A click searches for one. */
const showTags = catchErrors(async (element, photo) => {
  const { id, collection, blobs } = photo.picture;
  if (!id || collection !== state.collection.name || !hasTags()) return;
  const pill = ({ word, blob_id }) =>
    button(
      word,
      () => {
        emit("picked");
        search.searchWords(word);
      },
      {
        class: "pill word",
        title: "Search for this word",
        onpointerenter: () => photo.light(blobs.find((x) => x.id === blob_id)),
        onpointerleave: () => photo.light(null),
      },
    );
  setChildren(element, (await api.get(`images/${id}/tags`)).map(pill));
});

function blobRow(photo, blob, marks) {
  const name = !blob ? "Whole image" : blob.id ? `b${blob.id}` : `Blob ${blob.number}`;
  const [light, dim] = [() => photo.light(blob), () => photo.light(null)];
  const use = (event) =>
    state.tree ? openMenu(photo, { blob }, event, marks()) : addTerm(photo.picture, { blob });
  return html(
    "li",
    { onpointerenter: light, onpointerleave: dim, onfocusin: light, onfocusout: dim },
    closeUp(photo.picture, blob),
    html("div", { class: "about" }, html("b", {}, name), blob && html("span", {}, summary(blob))),
    button("Use", use, { "aria-label": `Use ${name}`, "data-key": blob?.number }),
  );
}

function originalButtons(picture) {
  const fetched = () => api.file(`images/${picture.id}/original`);
  const download = catchErrors(async () => saveOrOpen(await fetched(), title(picture)));
  const show = catchErrors(async () => {
    const file = await fetched();
    saveOrOpen(file, !file.type.startsWith("image/") && title(picture));
  });
  return html(
    "div",
    { class: "actions" },
    button("Open the original", show),
    button("Download", download),
  );
}

function metadataList({ id, path, key, meta = "{}" }) {
  const names = id ? Object.entries({ path, key: key !== path && key }).filter((x) => x[1]) : [];
  return html(
    "dl",
    {},
    [...names, ...Object.entries(JSON.parse(meta))].map(([name, value]) => [
      html("dt", {}, name),
      html("dd", {}, typeof value === "string" ? value : JSON.stringify(value)),
    ]),
  );
}
