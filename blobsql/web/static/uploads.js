// Dropped photos and dragged boxes. The server stores neither: their blobs are bindings, kept in
// this browser so that Back, a reload and a bookmark still find them.

import * as api from "./api.js";
import { announce, state } from "./state.js";

const KEY = "blobsql.uploads";
const MOST_CHARACTERS = 2_000_000; // well within any browser's quota

const stored = () => JSON.parse(localStorage.getItem(KEY) ?? "[]");
let kept = stored(); // newest first

addEventListener("storage", () => (kept = stored()));

export const photos = () => kept.filter((x) => !x.boxes && x.collection === state.collection.name);

export const holding = (name) => kept.find((x) => Object.hasOwn(x.bindings, name));

/** Return the bindings whose names occur in a query's text or tree. */
export function bindings(query) {
  const words = new Set(JSON.stringify(query).toLowerCase().match(/\w+/g));
  return Object.fromEntries(
    kept.flatMap((x) => Object.entries(x.bindings)).filter(([name]) => words.has(name)),
  );
}

export async function addPhoto(file) {
  const collection = state.collection.name;
  return keep({
    ...(await api.upload("segment", { collection }, file)),
    path: file.name,
    collection,
  });
}

/** Describe a box, [left, top, right, bottom] in 0..1, from a picture's thumbnail. */
export async function addBox(picture, box) {
  const jpeg = Uint8Array.from(atob(picture.thumbnail.split(",")[1]), (x) => x.charCodeAt(0));
  const parameters = [["collection", state.collection.name], ...box.map((x) => ["box", x])];
  const { name, blob } = await api.upload("region", parameters, jpeg);
  keep({
    ...picture,
    boxes: { ...picture.boxes, [name]: { box, area: blob.area, colors: blob.colors } },
    bindings: { ...picture.bindings, [name]: blob },
  });
  return { name };
}

export function forget() {
  localStorage.removeItem(KEY);
  kept = [];
  announce("uploads");
}

function keep(upload) {
  const names = (x) => Object.keys(x.bindings).join();
  kept = [upload, ...stored().filter((x) => names(x) !== names(upload))];
  while (kept.length > 1 && JSON.stringify(kept).length > MOST_CHARACTERS) kept.pop();
  localStorage.setItem(KEY, JSON.stringify(kept));
  announce("uploads");
  return upload;
}
