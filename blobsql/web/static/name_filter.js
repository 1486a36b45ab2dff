// The filter box, which limits browsing and searching to images by their names and metadata.

import * as api from "./api.js";
import { $, toast } from "./dom.js";
import * as search from "./search.js";
import { emit, on, state } from "./state.js";
import * as urlState from "./url_state.js";

const PAUSE_MS = 250;
const input = $("#only");
let timer;
let found = null; // the last request that has not failed: its `key`, and a promise of its `ids`

input.oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(() => {
    setFilter(input.value);
    search.resetPaging();
    search.repeat();
    urlState.push(input);
  }, PAUSE_MS);
};

// In Browse the box finds a photo, and a blob of that photo is then wanted in all the others.
on("picked", () => {
  if (state.view !== "browse" || !state.only) return;
  toast(`Searching all the images, not only those with “${state.only}”`, "note");
  setFilter("");
});

export function setFilter(only) {
  if (input.value !== only) input.value = only;
  state.only = only;
  emit("filter");
}

/** Return the ids of the images that pass the filter, or null if there is no filter. */
export async function filteredIds() {
  const { collection, only } = state;
  if (!only.trim()) return null;
  const key = JSON.stringify([collection.name, collection.images, only]);
  if (found?.key !== key) {
    found = { key, ids: api.get("find", { collection: collection.name, text: only }) };
    found.ids.catch(() => (found = null));
  }
  return found.ids;
}
