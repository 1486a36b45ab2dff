// The list of collections and their counts, which an ingest or a worker may change at any time.

import * as api from "./api.js";
import { $, html, setChildren } from "./dom.js";
import { emit, on, state } from "./state.js";

const POLL_MS = 5000;
const menu = $("#collection");
let collections = [];

export const named = (wanted) => collections.find((x) => x.name === wanted);

/** Return the collection to open when none is named, if there is any. */
export const usual = () => named("default") ?? collections[0];

/** Read the list again. `state.collection` stays the same object, and "counts" announces a change. */
export async function refresh() {
  const listed = await api.get("collections");
  if (JSON.stringify(listed) === JSON.stringify(collections)) return;
  const current = state.collection;
  collections = listed.map((x) => (x.name === current?.name ? Object.assign(current, x) : x));
  fillMenu();
  emit("counts");
}

function fillMenu() {
  const current = state.collection?.name;
  const names = collections.map((x) => x.name);
  if (current && !named(current)) names.push(current); // it was dropped while it was open
  if (names.join() !== [...menu.options].map((x) => x.value).join())
    setChildren(
      menu,
      names.map((value) => html("option", { value }, value)),
    );
  menu.value = current;
}

on("collection", fillMenu);

// Only while the user is here, since a request would restart an embedded server that they stopped.
// A failure needs no message: the next search or listing reports it.
const poll = () => document.hasFocus() && !state.busy && refresh().catch(() => {});
setInterval(poll, POLL_MS);
addEventListener("focus", poll);
