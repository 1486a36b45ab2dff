// One picture, large: its file, its blobs as a list that a keyboard can reach, and how it scores.

import * as address from "./address.js";
import * as api from "./api.js";
import { $, button, deliver, html, refill, trying } from "./dom.js";
import { closeUp, Photo } from "./photo.js";
import { offer, pick, take } from "./picking.js";
import { current, load, summary, title } from "./pictures.js";
import { on, state } from "./state.js";
import * as uploads from "./uploads.js";
import { why } from "./why.js";

const MOST_LISTED = 12; // blobs, before the user asks for all
const dialog = $("#inspector");
let explain = null; // brings the open picture's reasons up to date

dialog.onpointerdown = (event) => event.target === dialog && dialog.close();
dialog.onclose = () => {
  if (dialog.open || !state.photo) return;
  state.photo = null;
  address.leaveInspector();
};

on("picked gone", close);
on("answer", () => dialog.open && explain());

export const inspect = trying(async (picture) => {
  open(await current(picture));
  address.record();
});

/** Show the picture that the address names, by its id or as an upload, or else none. */
export async function follow(name) {
  const [picture] = /^\d+$/.test(name) ? await load([Number(name)]) : [uploads.holding(name)];
  if (picture) open(picture);
  else close();
}

function close() {
  state.photo = null;
  dialog.close();
}

function open(picture) {
  let marks = [];
  const photo = new Photo(picture, (choice, event) => pick(photo, choice, event, marks), true);
  const reasons = html("section", { class: "why" });
  const list = html("ul", { class: "blobs" });
  const row = (blob) => blobRow(photo, blob, () => marks);
  const listAll = () => refill(list, [null, ...picture.blobs].map(row));
  explain = () =>
    why(reasons, picture, (found) => {
      marks = found;
      photo.mark(marks);
    });
  photo.outlineAll();
  refill(
    list,
    [null, ...picture.blobs.slice(0, MOST_LISTED)].map(row),
    picture.blobs.length > MOST_LISTED &&
      html(
        "li",
        {},
        button(`Show all ${picture.blobs.length} blobs`, listAll, { "data-key": MOST_LISTED + 1 }),
      ),
  );
  refill(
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
        picture.id && picture.path && original(picture),
        facts(picture),
      ),
      html("div", {}, reasons, html("h3", {}, "Its blobs"), list),
    ),
  );
  state.photo = picture.id ?? picture.name;
  if (!dialog.open) dialog.showModal();
  explain();
}

function blobRow(photo, blob, marks) {
  const name = !blob ? "Whole image" : blob.id ? `b${blob.id}` : `Blob ${blob.number}`;
  const [light, dim] = [() => photo.light(blob), () => photo.light(null)];
  const use = (event) =>
    state.tree ? offer(photo, { blob }, event, marks()) : take(photo.picture, { blob });
  return html(
    "li",
    { onpointerenter: light, onpointerleave: dim, onfocusin: light, onfocusout: dim },
    closeUp(photo.picture, blob),
    html("div", { class: "about" }, html("b", {}, name), blob && html("span", {}, summary(blob))),
    button("Use", use, { "aria-label": `Use ${name}`, "data-key": blob?.number }),
  );
}

function original(picture) {
  const fetched = () => api.file(`images/${picture.id}/original`);
  const download = trying(async () => deliver(await fetched(), title(picture)));
  const show = trying(async () => {
    const file = await fetched();
    deliver(file, !file.type.startsWith("image/") && title(picture));
  });
  return html(
    "div",
    { class: "actions" },
    button("Open the original", show),
    button("Download", download),
  );
}

function facts({ id, path, key, meta = "{}" }) {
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
