// The address holds the collection, the view and the query.

import { state } from "./state.js";

const SETTLE_MS = 200; // browsers limit how often an address may change
let lastGesture, pending, timer;

export function read() {
  lastGesture = pending = null;
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Add a history entry, or amend the last one if the same drag or burst of typing made it. */
export function record(gesture = null) {
  const fields = {
    collection: state.collection.name,
    view: state.view,
    ...(state.text && { q: state.text }),
  };
  const address = `#${new URLSearchParams(fields)}`;
  clearTimeout(timer);
  if (gesture && gesture === lastGesture) {
    pending = address;
    timer = setTimeout(amend, SETTLE_MS);
    return;
  }
  amend();
  if (address === location.hash) return;
  history.pushState(null, "", address);
  lastGesture = gesture;
}

function amend() {
  if (pending) history.replaceState(null, "", pending);
  pending = null;
}
