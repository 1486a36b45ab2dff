// The page's state in the URL's fragment, so that Back, a reload and a link all restore it.

import { mentionedIn } from "./query_tree.js";
import { PAGE_SIZE, state } from "./state.js";

const DEBOUNCE_MS = 200;
let lastGesture, pending, timer;

/** Return the fields of the current URL's fragment. */
export function read() {
  lastGesture = pending = null;
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  setTitle(fields.words ?? fields.q);
  return fields;
}

/** Return the URL fragment for the current state, with some `changes` applied. */
export function toHash(changes = {}) {
  const { collection, view, words, text, feedback, k, only, photo } = { ...state, ...changes };
  const marks = mentionedIn(text, Object.entries(feedback));
  const fields = {
    collection: collection.name,
    view,
    words: text && words,
    q: text,
    marks: Object.keys(marks).length && JSON.stringify(marks),
    k: k > PAGE_SIZE && k,
    only,
    photo,
  };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

/**
 * Add a history entry, or replace the last one if the same `gesture` (a drag, or a run of typing)
 * made it. A gesture's entries are debounced, since browsers limit how often the URL may change.
 */
export function push(gesture = null) {
  if (gesture !== pending?.gesture) commit();
  const title = state.words || state.text;
  pending = { gesture, address: toHash(), title, inspecting: Boolean(state.photo) };
  clearTimeout(timer);
  if (gesture) timer = setTimeout(commit, DEBOUNCE_MS);
  else commit();
}

/** Update the current history entry, for a change that Back should not undo. */
export function replace() {
  commit();
  history.replaceState(history.state, "", toHash());
}

/** Drop the inspector's history entry, which is there so that Back closes it. */
export const leaveInspector = () => (history.state?.inspecting ? history.back() : replace());

function commit() {
  if (!pending) return;
  const { gesture, address, title, inspecting } = pending;
  pending = null;
  if (address === location.hash) return;
  const replaces = history.state?.inspecting || (gesture && gesture === lastGesture);
  if (replaces) history.replaceState(null, "", address);
  else history.pushState({ inspecting }, "", address);
  lastGesture = gesture;
  setTitle(title);
}

const setTitle = (text) => (document.title = text ? `${text} · blobsql` : "blobsql");
