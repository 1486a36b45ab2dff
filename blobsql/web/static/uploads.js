// Uploaded photos and dragged boxes. The server stores neither. Their blobs are sent as bindings,
// and kept in this browser's IndexedDB so that Back, a reload and a bookmark still find them.
//
// A record is a picture with its `collection` and `bindings`. A photo's also has its `file`, and a
// box's has `boxes`.

import * as api from "./api.js";
import { mentionedIn } from "./query_tree.js";
import { emit, state } from "./state.js";

const NAME = "blobsql.uploads";
const otherTabs = new BroadcastChannel(NAME);
let database;
let records = []; // newest first

/** Open the browser's database, and load its records. */
export async function open() {
  database = await new Promise((resolve, reject) => {
    const opening = indexedDB.open(NAME);
    opening.onupgradeneeded = () => opening.result.createObjectStore(NAME);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
  otherTabs.onmessage = () => transact(() => {}).then(() => emit("uploads"));
  // Release 0.1.0 kept them in local storage.
  await transact((store) => {
    for (const x of JSON.parse(localStorage.getItem(NAME) ?? "[]")) store.put(x, keyOf(x));
  });
  localStorage.removeItem(NAME);
}

const inCollection = () => records.filter((x) => x.collection === state.collection?.name);

export const photos = () => inCollection().filter((x) => !x.boxes);

/** Return the record that has a binding of this name, preferring the current collection's. */
export function recordWith(name) {
  const holds = (x) => Object.hasOwn(x.bindings, name);
  return inCollection().find(holds) ?? records.find(holds);
}

export const value = (name) => recordWith(name)?.bindings[name];

/** Return the bindings that a query's text or tree mentions. */
export function bindings(query) {
  const last = [...records, ...inCollection()]; // a later pair wins
  return mentionedIn(
    query,
    last.flatMap((x) => Object.entries(x.bindings)),
  );
}

/** Have the server segment a file, and save and return its record. */
export async function addPhoto(file) {
  const collection = state.collection.name;
  const found = await api.upload("segment", { collection }, file);
  const copy = new Blob([await file.arrayBuffer()]); // the file may change or go
  return save({ ...found, path: file.name, file: copy, collection });
}

/** Describe a box, [left, top, right, bottom] in 0..1, of a stored or uploaded picture. */
export async function addBox(picture, box) {
  const collection = state.collection.name;
  const parameters = [["collection", collection], ...box.map((x) => ["box", x])];
  if (picture.id) parameters.push(["image_id", picture.id]);
  const body = picture.id ? null : (recordWith(picture.name)?.file ?? jpeg(picture));
  const { name, blob } = await api.upload("region", parameters, body);
  const boxes = { [name]: { box, area: blob.area, colors: blob.colors } };
  await save({ ...picture, file: null, collection, boxes, bindings: { [name]: blob } });
  return { name };
}

/** Forget this collection's photos and boxes. */
export async function forget() {
  await transact((store) => {
    for (const record of inCollection()) store.delete(keyOf(record));
  });
  notifyChange();
}

const jpeg = ({ thumbnail }) =>
  Uint8Array.from(atob(thumbnail.split(",")[1]), (x) => x.charCodeAt(0));

const keyOf = ({ collection, bindings }) => [collection, ...Object.keys(bindings)];

async function save(record) {
  await transact((store) => store.put({ ...record, time: Date.now() }, keyOf(record)));
  notifyChange();
  return record;
}

function notifyChange() {
  otherTabs.postMessage(null);
  emit("uploads");
}

/** Run `work` on the object store in a transaction, then reload `records`. */
function transact(work) {
  const transaction = database.transaction(NAME, "readwrite");
  work(transaction.objectStore(NAME));
  const reading = transaction.objectStore(NAME).getAll();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => {
      records = reading.result.sort((a, b) => (b.time ?? 0) - (a.time ?? 0));
      resolve();
    };
    transaction.onabort = () => reject(transaction.error);
  });
}
