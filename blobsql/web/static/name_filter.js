// The filter box, which limits browsing and searching to images by their names and metadata.

import * as api from "./api.js";
import { $, showError } from "./dom.js";
import * as search from "./search.js";
import { emit, state } from "./state.js";
import * as urlState from "./url_state.js";

const PAUSE_MS = 250;
const input = $("#only");
let timer;

input.oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(() => {
    search.resetPaging();
    applyFilter(input.value);
    urlState.push(input);
  }, PAUSE_MS);
};

/** Set `state.among` to the images that have the words in `only`, or to none on an error. */
export async function applyFilter(only) {
  const { collection } = state;
  if (input.value !== only) input.value = only;
  state.only = only;
  const finding = only.trim() && api.get("find", { collection: collection.name, text: only });
  const among = finding ? ((await finding.catch(showError)) ?? []) : null;
  if (only !== state.only || collection !== state.collection) return;
  state.among = among;
  emit("among");
}
