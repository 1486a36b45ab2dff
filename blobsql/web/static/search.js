// Running searches. Every change of the query goes through this module.
//
// One search runs at a time, and only the newest waits behind it. Aborting instead would show
// nothing until a slider stopped, and the database would still finish each aborted search.

import * as api from "./api.js";
import { $ } from "./dom.js";
import * as pictures from "./picture_cache.js";
import * as trees from "./query_tree.js";
import { emit, on, PAGE_SIZE, state } from "./state.js";
import * as teaching from "./teaching.js";
import * as uploads from "./uploads.js";
import * as urlState from "./url_state.js";

export const MOST_RESULTS = 960;
let latest = null; // the newest job
let waiting = null; // the same, until it starts
let working = null; // ends when no job is left

/** Return the fields that every call about a query takes. */
export const request = (query, collection = state.collection) => ({
  query,
  collection: collection.name,
  bindings: { ...uploads.bindings(query), ...teaching.bindings(query) },
});

export function showView(view) {
  state.view = view;
  emit("view");
}

/** Go back to the first page of results, and scroll to the top. */
export function resetPaging() {
  state.k = PAGE_SIZE;
  if (state.view === "results") $("main").scrollTop = 0;
}

/** Search for a query's text, which comes from the editor or from the URL. */
export function setText(text, gesture) {
  Object.assign(state, { text, unparsed: true });
  emit("text");
  if (gesture) urlState.push(gesture);
  enqueue({ query: text.trim() ? text : null });
}

/**
 * Wait until the typed text has been parsed into `state.tree`, and throw if it can't be. Call this
 * before editing the tree, or the edit would undo what was typed.
 */
export async function untilParsed() {
  if (state.unparsed) await working;
  if (state.unparsed)
    throw Object.assign(new Error("the query's text has a fault"), {
      hint: "Mend it or clear it first.",
    });
}

/** Search after a control changed a number in the tree. */
export const valueChanged = (gesture) => enqueue({ query: state.tree, edited: true, gesture });

/** Search after the tree's structure has changed, and rebuild the controls. */
export function treeChanged(tree = state.tree) {
  Object.assign(state, { tree: trees.normalize(tree), unparsed: false });
  if (state.view === (state.tree ? "browse" : "results"))
    showView(state.tree ? "results" : "browse");
  emit("tree");
  valueChanged();
}

/** Do as `treeChanged` does, and go back to the first page of results. */
export function searchFromTop(tree) {
  resetPaging();
  treeChanged(tree);
}

/** Join a node to the query, and search. */
export async function add(node, operator = "AND") {
  await untilParsed();
  searchFromTop(trees.append(state.tree, operator, node));
}

/** Search again for the same query. */
export const repeat = () => latest && enqueue({ ...latest, gesture: null });

on("among gone", repeat);

function enqueue(job) {
  latest = waiting = job;
  if (!state.busy) working = work();
}

async function work() {
  setBusy(true);
  try {
    while (waiting) {
      const job = waiting;
      waiting = null;
      applyResult(job, await run(job).catch((error) => failed(job, error)));
    }
  } finally {
    setBusy(false);
  }
}

function setBusy(busy) {
  state.busy = busy;
  emit("busy");
}

async function run(job) {
  const { query } = job;
  if (state.unparsed) {
    // A query that parses but can't run still gets controls, with which to mend it.
    const tree = query && (await api.post("parse", { query })).tree;
    if (job !== latest) return {};
    Object.assign(state, { tree, unparsed: false });
    emit("tree");
  }
  if (!query) return { text: "", answer: null };
  const { k, among } = state;
  const asked = request(query);
  const { text, tree, results } = await api.post("query", { ...asked, k, among });
  const found = await pictures.load(results.map((x) => x.image_id));
  const shown = results.map((x, place) => ({ ...x, picture: found[place] }));
  const answer = { text, tree, k, among, results: shown.filter((x) => x.picture) };
  return { text, answer: { ...answer, asked: { ...asked, query: text } } };
}

async function failed({ query, edited }, error) {
  const written = edited && (await api.post("parse", { query }).catch(() => null));
  return { error, text: written?.text };
}

function applyResult(job, { text, answer = state.answer, error = null }) {
  // Show outdated results while a slider moves, but not after the user has typed or navigated.
  if (waiting && !(job.edited && waiting.edited)) return;
  Object.assign(state, { answer, error });
  if (job.edited && text !== undefined) {
    state.text = text;
    urlState.push(job.gesture);
  }
  emit("answer");
}
