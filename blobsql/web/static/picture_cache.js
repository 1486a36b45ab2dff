// A cache of stored pictures, fetched in batches, and look-ups between pictures and examples.

import * as api from "./api.js";
import { percent } from "./dom.js";
import { emit, state } from "./state.js";
import * as uploads from "./uploads.js";

const CACHE_SIZE = 1500;
const BATCH = 200;
const cache = new Map(); // by image id, least recently used first

/** Return pictures by id, with undefined for any that has been removed. */
export async function load(ids) {
  const found = new Map(ids.map((id) => [id, cache.get(id)]));
  const missing = ids.filter((id) => !found.get(id));
  while (missing.length) {
    const batch = missing.splice(0, BATCH).map((id) => ["id", id]);
    for (const picture of await api.get("pictures", batch)) found.set(picture.id, picture);
  }
  for (const [id, picture] of found) {
    cache.delete(id);
    if (picture) cache.set(id, picture);
  }
  while (cache.size > CACHE_SIZE + ids.length) cache.delete(cache.keys().next().value);
  return ids.map((id) => found.get(id));
}

/** Fetch a picture again. If it has been removed, take it off the page and throw. */
export async function reload(picture) {
  if (!picture.id) return picture;
  cache.delete(picture.id);
  const [found] = await load([picture.id]);
  if (!found) {
    emit("gone", picture.id);
    throw new Error(`${title(picture)} has been removed from the collection`);
  }
  // Cards and outlines are kept for as long as their picture is the same object.
  if (JSON.stringify(found) === JSON.stringify(picture)) cache.set(picture.id, picture);
  return cache.get(picture.id);
}

/** Return the example for a blob of a stored or uploaded picture, or else for the whole of it. */
export function exampleOf(picture, blob) {
  if (picture.id) return blob ? { blob: blob.id } : { image: picture.id };
  return { name: blob ? `${picture.name}_${blob.number}` : picture.name };
}

/** Return the text to show for an example, such as b12 or :tiger. */
export function exampleName({ blob, image, name, center, sketch, phrase, scene }) {
  if (sketch) return "sketch";
  if (phrase || scene) return phrase ? `“${phrase}”` : `scene “${scene}”`;
  return (center ? "center of " : "") + (blob ? `b${blob}` : name ? `:${name}` : `i${image}`);
}

/** Return the vocabulary's entry for a saved or taught name, if there is one. */
export const savedName = (name) => state.vocabulary.names.find((x) => x.name === name);

/** Return whether an example stands for a whole image, rather than a blob. */
export function isWhole({ image, name, center, scene }) {
  if (Object.hasOwn(state.feedback, name)) {
    const { from } = state.feedback[name];
    return from.name !== name && isWhole(from);
  }
  return !center && Boolean(image || scene || (uploads.value(name) ?? savedName(name))?.whole);
}

/** Return whether a term scores a whole image, and so has no blob. */
export const isAboutImage = (node) =>
  node.kind === "condition" || Boolean(node.example && isWhole(node.example));

/** Return the picture that an example comes from, if any, and its blob unless it is the whole. */
export async function sourceOf(example) {
  let picture;
  if (example.name) picture = uploads.recordWith(example.name);
  else if (example.image) [picture] = await load([example.image]);
  else if (example.blob) picture = await pictureWithBlob(example.blob);
  const isMeant = (blob) => {
    if (example.center) return blob.center;
    return example.blob
      ? blob.id === example.blob
      : exampleOf(picture, blob).name === (example.name ?? "");
  };
  return { picture, blob: picture?.boxes?.[example.name] ?? picture?.blobs.find(isMeant) };
}

async function pictureWithBlob(blobId) {
  for (const picture of cache.values()) {
    if (picture.blobs.some((blob) => blob.id === blobId)) return picture;
  }
  const { image_id } = await api.get(`blobs/${blobId}`);
  return (await load([image_id]))[0];
}

/** Return a picture's file name, or else its key or id. */
export const title = ({ id, path, key }) => path?.split(/[\\/]/).pop() || key || `i${id}`;

/** Say what a blob is, by its label or else its main colours, and how large. */
export function summary({ label, colors, area }) {
  const main = Object.keys(colors).filter((name, place) => place === 0 || colors[name] >= 0.2);
  return `${label ?? main.slice(0, 2).join(", ")} · ${percent(area)}`;
}
