// Dropped photos and dragged boxes. The server stores neither: their blobs are bindings, kept in
// this browser so that Back, a reload and a bookmark still find them.
//
// A record is a picture with its `collection` and `bindings`. A photo's also has its `file`, and a
// box's has `boxes`.

import * as api from "./api.js";
import { announce, state } from "./state.js";
import { named } from "./tree.js";

const NAME = "blobsql.uploads";
const otherTabs = new BroadcastChannel(NAME);
let database;
let kept = []; // newest first

export async function open() {
  database = await new Promise((resolve, reject) => {
    const opening = indexedDB.open(NAME);
    opening.onupgradeneeded = () => opening.result.createObjectStore(NAME);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
  otherTabs.onmessage = () => change(() => {}).then(() => announce("uploads"));
  // Release 0.1.0 kept them in local storage.
  await change((store) => {
    for (const x of JSON.parse(localStorage.getItem(NAME) ?? "[]")) store.put(x, keyOf(x));
  });
  localStorage.removeItem(NAME);
}

const here = () => kept.filter((x) => x.collection === state.collection?.name);

export const photos = () => here().filter((x) => !x.boxes);

export function holding(name) {
  const holds = (x) => Object.hasOwn(x.bindings, name);
  return here().find(holds) ?? kept.find(holds);
}

export const value = (name) => holding(name)?.bindings[name];

/** Return the bindings that a query's text or tree mentions. */
export function bindings(query) {
  const last = [...kept, ...here()]; // a later pair wins
  return named(
    query,
    last.flatMap((x) => Object.entries(x.bindings)),
  );
}

export async function addPhoto(file) {
  const collection = state.collection.name;
  const found = await api.upload("segment", { collection }, file);
  const copy = new Blob([await file.arrayBuffer()]); // the file may change or go
  return keep({ ...found, path: file.name, file: copy, collection });
}

/** Describe a box, [left, top, right, bottom] in 0..1, of a stored or uploaded picture. */
export async function addBox(picture, box) {
  const collection = state.collection.name;
  const parameters = [["collection", collection], ...box.map((x) => ["box", x])];
  if (picture.id) parameters.push(["image_id", picture.id]);
  const body = picture.id ? null : (holding(picture.name)?.file ?? jpeg(picture));
  const { name, blob } = await api.upload("region", parameters, body);
  const boxes = { [name]: { box, area: blob.area, colors: blob.colors } };
  await keep({ ...picture, file: null, collection, boxes, bindings: { [name]: blob } });
  return { name };
}

/** Forget this collection's photos and boxes. */
export async function forget() {
  await change((store) => {
    for (const record of here()) store.delete(keyOf(record));
  });
  tell();
}

const jpeg = ({ thumbnail }) =>
  Uint8Array.from(atob(thumbnail.split(",")[1]), (x) => x.charCodeAt(0));

const keyOf = ({ collection, bindings }) => [collection, ...Object.keys(bindings)];

async function keep(record) {
  await change((store) => store.put({ ...record, time: Date.now() }, keyOf(record)));
  tell();
  return record;
}

function tell() {
  otherTabs.postMessage(null);
  announce("uploads");
}

/** Do some work on the store, and read all that it then holds. */
function change(work) {
  const transaction = database.transaction(NAME, "readwrite");
  work(transaction.objectStore(NAME));
  const reading = transaction.objectStore(NAME).getAll();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => {
      kept = reading.result.sort((a, b) => (b.time ?? 0) - (a.time ?? 0));
      resolve();
    };
    transaction.onabort = () => reject(transaction.error);
  });
}
