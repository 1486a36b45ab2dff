// Stored pictures, fetched in batches and remembered, and what each example stands for.

import * as api from "./api.js";
import * as uploads from "./uploads.js";

const MOST_REMEMBERED = 1500;
const BATCH = 200;
const remembered = new Map(); // by image id, least recently used first

export async function load(ids) {
  const found = new Map(ids.map((id) => [id, remembered.get(id)]));
  const missing = ids.filter((id) => !found.get(id));
  while (missing.length) {
    const batch = missing.splice(0, BATCH).map((id) => ["id", id]);
    for (const picture of await api.get("pictures", batch)) found.set(picture.id, picture);
  }
  for (const [id, picture] of found) {
    remembered.delete(id);
    remembered.set(id, picture);
  }
  while (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
  return ids.map((id) => found.get(id));
}

/** Return the example for a blob of a stored or uploaded picture, or else for the whole of it. */
export function exampleOf(picture, blob) {
  if (picture.id) return blob ? { blob: blob.id } : { image: picture.id };
  return { name: blob ? `${picture.name}_${blob.number}` : picture.name };
}

/** Return the picture that an example comes from, if any, and its blob unless it is the whole. */
export async function sourceOf(example) {
  let picture;
  if (example.name) picture = uploads.holding(example.name);
  else if (example.image) [picture] = await load([example.image]);
  else if (example.blob) picture = await holding(example.blob);
  const isMeant = (blob) => {
    if (example.center) return blob.center;
    return example.blob
      ? blob.id === example.blob
      : exampleOf(picture, blob).name === (example.name ?? "");
  };
  return { picture, blob: picture?.boxes?.[example.name] ?? picture?.blobs.find(isMeant) };
}

async function holding(blobId) {
  for (const picture of remembered.values()) {
    if (picture.blobs.some((blob) => blob.id === blobId)) return picture;
  }
  const { image_id } = await api.get(`blobs/${blobId}`);
  return (await load([image_id]))[0];
}

export const title = (picture) => picture.path?.split(/[\\/]/).pop() || `i${picture.id}`;

/** Name a blob's main colours, as in "orange, black". */
export const colorNames = (blob) =>
  Object.keys(blob.colors)
    .filter((name, place) => place === 0 || blob.colors[name] >= 0.2)
    .slice(0, 2)
    .join(", ");
