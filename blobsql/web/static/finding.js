// Limit browsing and searching to the images that have some words in their name or metadata.

import * as address from "./address.js";
import * as api from "./api.js";
import { $, complain } from "./dom.js";
import * as search from "./search.js";
import { announce, state } from "./state.js";

const PAUSE_MS = 250;
const input = $("#only");
let timer;

input.oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(() => {
    search.rewind();
    limit(input.value);
    address.record(input);
  }, PAUSE_MS);
};

/** Find the images. Words that fail to find any leave none. */
export async function limit(only) {
  const { collection } = state;
  if (input.value !== only) input.value = only;
  state.only = only;
  const finding = only.trim() && api.get("find", { collection: collection.name, text: only });
  const among = finding ? ((await finding.catch(complain)) ?? []) : null;
  if (only !== state.only || collection !== state.collection) return;
  state.among = among;
  announce("among");
}
