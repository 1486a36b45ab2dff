// The address holds all that Back, a reload or a link should bring back.

import { PAGE, state } from "./state.js";
import { named } from "./tree.js";

const SETTLE_MS = 200;
let lastGesture, pending, timer;

export function read() {
  lastGesture = pending = null;
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  entitle(fields.q);
  return fields;
}

/** Return the address of what the page shows, or of that with some `changes`. */
export function of(changes = {}) {
  const { collection, view, text, lessons, k, only, photo } = { ...state, ...changes };
  const marks = named(text, Object.entries(lessons));
  const fields = {
    collection: collection.name,
    view,
    q: text,
    marks: Object.keys(marks).length && JSON.stringify(marks),
    k: k > PAGE && k,
    only,
    photo,
  };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

/**
 * Add a history entry, or amend the last one if the same drag or burst of typing made it.
 * A gesture's entry waits for a pause: changing the address is slow, and browsers ration it.
 */
export function record(gesture = null) {
  if (gesture !== pending?.gesture) commit();
  pending = { gesture, address: of(), text: state.text, inspecting: Boolean(state.photo) };
  clearTimeout(timer);
  if (gesture) timer = setTimeout(commit, SETTLE_MS);
  else commit();
}

/** Bring the present entry up to date, for a change that is no step back. */
export function amend() {
  commit();
  history.replaceState(history.state, "", of());
}

/** The inspector has an entry so that Back closes it. Closing it otherwise drops that entry. */
export const leaveInspector = () => (history.state?.inspecting ? history.back() : amend());

function commit() {
  if (!pending) return;
  const { gesture, address, text, inspecting } = pending;
  pending = null;
  if (address === location.hash) return;
  const replaces = history.state?.inspecting || (gesture && gesture === lastGesture);
  if (replaces) history.replaceState(null, "", address);
  else history.pushState({ inspecting }, "", address);
  lastGesture = gesture;
  entitle(text);
}

const entitle = (text) => (document.title = text ? `${text} · blobsql` : "blobsql");
