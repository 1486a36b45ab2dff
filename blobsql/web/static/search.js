// Every change of the query passes through here, and comes back as results.
//
// One search runs at a time, and only the newest waits behind it. Aborting instead would show
// nothing until a slider stopped, and the database would still finish each aborted search.

import * as address from "./address.js";
import * as api from "./api.js";
import * as pictures from "./pictures.js";
import { announce, state } from "./state.js";
import * as trees from "./tree.js";
import * as uploads from "./uploads.js";

export const PAGE = 24;
let latest = null; // the newest job
let waiting = null; // the same, until it starts

/** Return the fields that every call about a query takes. */
export const request = (query) => ({
  query,
  collection: state.collection.name,
  bindings: uploads.bindings(query),
});

export function show(view) {
  state.view = view;
  announce("view");
}

/** Search for text: from the editor, or else from the address. */
export function write(text, gesture) {
  state.text = text;
  announce("text");
  if (gesture) address.record(gesture);
  enqueue({ query: text.trim() ? text : null });
}

/** Search after a control changed a number in the tree. */
export const adjust = (gesture) => enqueue({ query: state.tree, edited: true, gesture });

/** Search for a tree of another shape. */
export function restructure(tree = state.tree, gesture = null) {
  state.tree = trees.tidied(tree);
  if (!state.tree && state.view === "results") show("browse");
  announce("tree");
  adjust(gesture);
}

export function add(example, operator = "AND", negated = false) {
  if (state.view === "browse") show("results");
  restructure(trees.added(state.tree, operator, trees.like(example, negated)));
}

/** Search again for the same query, maybe for more results. */
export const repeat = (k) => enqueue({ ...latest, k });

async function enqueue(job) {
  latest = waiting = job;
  if (state.busy) return;
  setBusy(true);
  try {
    while (waiting) {
      const next = waiting;
      waiting = null;
      settle(next, await run(next));
    }
  } finally {
    setBusy(false);
  }
}

function setBusy(busy) {
  state.busy = busy;
  announce("busy");
}

async function run({ query, k = PAGE }) {
  if (!query) return { written: { text: "", tree: null }, answer: null };
  try {
    const answer = await api.post("query", { ...request(query), k });
    const found = await pictures.load(answer.results.map((x) => x.image_id));
    answer.results.forEach((result, place) => (result.picture = found[place]));
    return { written: answer, answer: Object.assign(answer, { k }) };
  } catch (error) {
    // A query that parses but can't run still gets controls, with which to mend it.
    return { error, written: await api.post("parse", { query }).catch(() => null) };
  }
}

function settle(job, { written, answer = state.answer, error = null }) {
  // Results are worth showing in mid-drag, but not once the user has typed or gone elsewhere.
  if (waiting && !(job.edited && waiting.edited)) return;
  Object.assign(state, { answer, error });
  if (written && job.edited) {
    state.text = written.text;
    address.record(job.gesture);
  } else if (written) {
    state.tree = structuredClone(written.tree);
    announce("tree");
  }
  announce("answer");
}
