// What the page shows, and the events that tell its parts when that changes.

export const state = {
  language: null, // from /api/language
  collection: null, // an entry of /api/collections
  view: "browse",
  text: "",
  tree: null, // what the controls edit
  answer: null, // the last text, tree and results that the server gave
  error: null,
  busy: false,
};

const events = new EventTarget();

/** Listen to some of "collection", "view", "text", "tree", "answer", "busy" and "uploads". */
export function on(names, listener) {
  for (const name of names.split(" ")) events.addEventListener(name, () => listener());
}

export const announce = (name) => events.dispatchEvent(new Event(name));

export const termColor = (place) => state.language.colors[place % state.language.colors.length];
