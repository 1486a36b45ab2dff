// Running searches. Every change of the query goes through this module.
//
// One search runs at a time, and only the newest waits behind it. Aborting instead would show
// nothing until a slider stopped, and the database would still finish each aborted search.

import * as api from "./api.js";
import * as collections from "./collections.js";
import { hideError, toast } from "./dom.js";
import { filteredIds } from "./name_filter.js";
import * as pictures from "./picture_cache.js";
import * as trees from "./query_tree.js";
import * as scroll from "./scroll_position.js";
import { emit, on, PAGE_SIZE, state } from "./state.js";
import * as teaching from "./teaching.js";
import * as uploads from "./uploads.js";
import * as urlState from "./url_state.js";

export const MOST_RESULTS = 10_000;
let latest = null; // the newest job
let waiting = null; // the same, until it starts
let working = null; // ends when no job is left
let scrollAfter = scroll.remember; // what to do once the next answer shows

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

/** Show only the first page of the next results, from the top. */
export function resetPaging() {
  state.k = PAGE_SIZE;
  scrollAfter = scroll.toTop;
}

/** Set the words that the query was read from, which the top box shows. */
export function setWords(words) {
  if (words === state.words) return;
  state.words = words;
  emit("words");
}

/** Search for a query's text, which a `gesture` typed in the editor, or else comes from the URL. */
export function setText(text, gesture) {
  Object.assign(state, { text, unparsed: true });
  emit("text");
  if (gesture) {
    setWords("");
    urlState.push(gesture);
  } else scrollAfter = () => state.view === "browse" || scroll.restore();
  start({ query: text.trim() ? text : null });
}

/**
 * Search for any typed words, or for the `term` that they are known to mean. The terms that they
 * share with the present query keep their marks.
 */
export function searchWords(words, term) {
  setWords(words);
  resetPaging();
  if (state.view !== "judge") showView("results");
  state.unparsed = true;
  emit("text");
  start({ words, term, before: state.tree, edited: true });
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
export const valueChanged = (gesture) => start({ query: state.tree, edited: true, gesture });

/** Search from the top after a control changed what a term asks for. */
export function termChanged() {
  setWords("");
  resetPaging();
  valueChanged();
}

/** Search after the tree's structure has changed, and rebuild the controls. */
export function treeChanged(tree = state.tree) {
  Object.assign(state, { tree: trees.normalize(tree), unparsed: false });
  if (state.tree ? ["browse", "labels"].includes(state.view) : state.view === "results")
    showView(state.tree ? "results" : "browse");
  emit("tree");
  valueChanged();
}

/** Do as `treeChanged` does, for a query that is no longer what the top box says. */
export function searchFromTop(tree) {
  setWords("");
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

on("gone", repeat);

function start(job) {
  hideError();
  enqueue(job);
}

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

function setTree(tree) {
  Object.assign(state, { tree, unparsed: false });
  emit("tree");
}

async function run(job) {
  if (job.words && !job.query) await interpret(job);
  else if (state.unparsed) {
    // A query that parses but can't run still gets controls, with which to mend it.
    const tree = job.query && (await api.post("parse", { query: job.query })).tree;
    if (job === latest) setTree(tree);
  }
  if (job !== latest && !job.gesture) return {};
  if (!job.query) return { text: "", answer: null };

  const [asked, { k, only }] = [request(job.query), state];
  if (!job.gesture) await collections.refresh();
  const [{ images }, among] = [state.collection, await filteredIds()];
  const { text, tree, results } = await api.post("query", { ...asked, k, among });
  const matching = results.filter((x) => x.score > 0);
  const found = await pictures.load(matching.map((x) => x.image_id));
  const answer = {
    asked: { ...asked, query: text },
    text,
    tree,
    k,
    only,
    among,
    images: Math.max(images, results.length),
    hasMore: matching.length === k && k < (among?.length ?? images),
    results: matching.map((x, at) => ({ ...x, picture: found[at] })).filter((x) => x.picture),
  };
  return { text, answer };
}

/** Give a job the query that its words mean. */
async function interpret(job) {
  const asked = { query: job.words, collection: state.collection.name };
  const tree = job.term ?? (await api.post("interpret", asked)).tree;
  if (job !== latest) return;
  const lost = teaching.carryMarks(job.before, tree);
  if (lost.length)
    toast(`Left out your marks on ${lost.join(", ")}. Back returns to them.`, "note");
  job.query = tree;
  setTree(tree);
}

async function failed(job, error) {
  if (job.words && !job.query) {
    if (job === latest) setTree(null);
    return { error, text: "", answer: null };
  }
  const written = job.edited && (await api.post("parse", { query: job.query }).catch(() => null));
  return { error, text: written?.text };
}

function applyResult(job, { text, answer = state.answer, error = null }) {
  // Show outdated results while a slider moves, but not after any other change.
  if (waiting && !(job.gesture && waiting.gesture)) return;
  Object.assign(state, { answer, error });
  if (job.edited && text !== undefined) {
    state.text = text;
    urlState.push(job.gesture);
  }
  emit("answer");
  scrollAfter();
  scrollAfter = scroll.remember;
}
