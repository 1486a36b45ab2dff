// Keeping `state.vocabulary`, the collection's names, labels and commonest words, up to date.

import * as api from "./api.js";
import { showError } from "./dom.js";
import { emit, on, state } from "./state.js";

let imagesThen = 0; // how many images the collection had when it was last read

/** Read the current collection's vocabulary, and announce it if it has changed. */
export async function loadVocabulary() {
  const { collection } = state;
  imagesThen = collection.images;
  const vocabulary = await api.get("vocabulary", { collection: collection.name });
  if (collection !== state.collection) return;
  if (JSON.stringify(vocabulary) === JSON.stringify(state.vocabulary)) return;
  state.vocabulary = vocabulary;
  emit("vocabulary");
}

/** Return whether the collection's recipe can say in words what its photos show. */
export const hasTags = () => state.vocabulary.words.length > 0;

on("collection", () => {
  state.vocabulary = { names: [], labels: [], words: [] };
  emit("vocabulary");
  loadVocabulary().catch(showError);
});

// It is costly to read, and a few more images hardly change it.
on("counts", () => {
  if (state.collection && Math.abs(state.collection.images - imagesThen) > imagesThen / 10)
    loadVocabulary().catch(showError);
});
