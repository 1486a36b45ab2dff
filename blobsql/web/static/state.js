// The state that the page's modules share, and the events that announce its changes.

export const PAGE_SIZE = 24; // results

export const state = {
  language: null, // from /api/language
  collection: null, // an entry of /api/collections
  vocabulary: { names: [], labels: [], words: [] }, // from /api/vocabulary
  view: "browse",
  words: "", // what was typed in the top box, while the query is still its reading
  text: "",
  unparsed: false, // whether the text was typed, and has not been parsed
  tree: null, // what the controls edit
  feedback: {}, // by name: the example that it started `from`, and its `good` and `bad` marks
  k: PAGE_SIZE,
  only: "", // what the images must have in their names or metadata
  photo: null, // the id or name of the picture in the inspector
  answer: null, // the last search: its request, and the text, tree and results that the server gave
  error: null,
  busy: false,
};

const events = new EventTarget();

/**
 * Listen to some of "collection", "counts", "vocabulary", "view", "words", "text", "tree",
 * "filter", "answer", "busy", "uploads", "picked" and "gone", which comes with the id of an image.
 */
export function on(names, listener) {
  for (const name of names.split(" ")) events.addEventListener(name, (x) => listener(x.detail));
}

export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

export const termColor = (place) => state.language.colors[place % state.language.colors.length];
