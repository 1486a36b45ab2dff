// Relevance feedback: the good and bad marks that teach a term.
//
// A term with marks becomes a name such as :taught_cow. Its feedback, `{ from, good, bad }`, is
// sent as that name's binding with each search, and is kept in the URL. `from` is the example that
// the term started as. A mark is a blob's id, an image such as "i42", or a ":name".
//
// If no term can be taught, a mark makes a new one, whose feedback is `added`. That term goes with
// its last mark, and its `from` counts only while it has no good mark.

import { exampleName, sourceOf } from "./picture_cache.js";
import * as trees from "./query_tree.js";
import { state } from "./state.js";
import * as uploads from "./uploads.js";

const FILTERS = ["min_area", "max_area", "center"];

/** Return a term's feedback, or null if it has no marks. */
export const feedbackOf = (node) =>
  Object.hasOwn(state.feedback, node.example?.name) ? state.feedback[node.example.name] : null;

/** Return the example that a term had before any marks. */
export const originOf = (node) => feedbackOf(node)?.from ?? node.example;

/** Return whether a term can be taught. Other kinds lack the descriptors for it. */
export const isTeachable = (node) =>
  node.kind === "like" && !node.example.sketch && !node.example.scene;

/** Return an example in the form of a mark. */
const markOf = ({ blob, image, name }) => blob ?? (image ? `i${image}` : `:${name}`);

/** Return "good" or "bad" if a term has such a mark on an example. */
export const markKind = (node, example) =>
  ["good", "bad"].find((kind) => feedbackOf(node)?.[kind].includes(markOf(example)));

/** Return typed text as a name, which the server may still refuse. */
export const asName = (text) => text.trim().replace(/^:/, "").replace(/\s+/g, "_").toLowerCase();

/** Parse the feedback in a URL, ignoring whatever is malformed. */
export function parse(json = "{}") {
  const isFeedback = ([, x]) => x.from && Array.isArray(x.good) && Array.isArray(x.bad);
  try {
    return Object.fromEntries(Object.entries(JSON.parse(json)).filter(isFeedback));
  } catch {
    return {};
  }
}

/** Return the bindings for the taught names that a query's text or tree mentions. */
export function bindings(query) {
  const used = Object.entries(trees.mentionedIn(query, Object.entries(state.feedback)));
  return Object.fromEntries(used.map(([name, feedback]) => [name, binding(feedback)]));
}

/** Return feedback as the API takes it, both to search with and to save. */
export function binding({ from, good, bad, added }) {
  const base = uploads.value(from.name) ? undefined : from.name;
  const first = from.phrase || base || (added && good.length) ? [] : [markOf(from)];
  const sent = (mark) => uploads.value(String(mark).slice(1)) ?? mark;
  return { good: [...first, ...good].map(sent), bad: bad.map(sent), words: from.phrase, base };
}

/** Return the names of the uploads that a tree's terms and marks use. */
export const uploadsIn = (tree) =>
  trees.leaves(tree).flatMap((node) => {
    const { good = [], bad = [] } = feedbackOf(node) ?? {};
    const names = [originOf(node)?.name, ...[...good, ...bad].map((x) => String(x).slice(1))];
    return names.filter(uploads.value);
  });

/**
 * Mark an example "good" or "bad" for a term, or with null take its mark away. With no `node`, a
 * term is added. `standIn` returns a good example for an added term that has only bad marks.
 */
export async function teach(node, example, kind, standIn) {
  const mark = markOf(example);
  const before = (node && feedbackOf(node)) ?? {
    from: node ? await startingExample(node) : example,
    good: [],
    bad: [],
    ...(!node && { added: true }),
  };
  const [good, bad] = ["good", "bad"].map((x) => [
    ...before[x].filter((other) => other !== mark),
    ...(x === kind ? [mark] : []),
  ]);
  const after = { ...before, good, bad };
  const rejectsOrigin = kind === "bad" && !good.length && mark === markOf(before.from);
  if (before.added && bad.length && !good.length && (rejectsOrigin || before.good.length))
    after.from = standIn();
  else if (rejectsOrigin)
    throw Object.assign(new Error("that is the example itself"), {
      hint: "Mark a good one first.",
    });

  const name = node && feedbackOf(node) ? node.example.name : newName(after.from);
  state.feedback[name] = after;
  if (!node) state.tree = trees.append(state.tree, "AND", trees.like({ name }));
  else if (good.length || bad.length) useName(state.tree, node.example, name);
  else forget(node);
}

/** Make each term that has an example use a taught name instead, whose weights are learned. */
function useName(tree, example, name) {
  for (const node of trees.withExample(tree, example)) {
    const kept = Object.entries(node.settings).filter(([x]) => FILTERS.includes(x));
    if (!feedbackOf(node)) node.settings = Object.fromEntries(kept);
    node.example = { name };
  }
}

/** Drop a term's marks. It is again the example that it started as, or goes if a mark added it. */
export function forget(node) {
  const { from, added } = feedbackOf(node);
  for (const twin of trees.withExample(state.tree, node.example)) {
    if (added) state.tree = trees.without(state.tree, twin);
    else twin.example = from;
  }
}

/** Give a new tree the marks of those old terms that it also has. Return the others' names. */
export function carryMarks(old, tree) {
  const names = new Set(
    trees
      .leaves(old)
      .filter(feedbackOf)
      .map((x) => x.example.name),
  );
  const lost = [];
  for (const name of names) {
    const { from } = state.feedback[name];
    if (!trees.withExample(tree, from).length) lost.push(exampleName(from));
    useName(tree, from, name);
  }
  return lost;
}

/** Make the query and its marks use the new name of a saved name. */
export function followRename(name, newName) {
  for (const node of trees.leaves(state.tree))
    if (originOf(node)?.name === name) originOf(node).name = newName;
}

async function startingExample({ example }) {
  if (!example.center) return example;
  const { picture, blob } = await sourceOf(example);
  return blob.id ? { blob: blob.id } : { name: `${picture.name}_${blob.number}` };
}

function newName(from) {
  const words =
    exampleName(from)
      .toLowerCase()
      .match(/[a-z\d]+/g) ?? [];
  const taken = new Set(trees.leaves(state.tree).map((x) => x.example?.name));
  let name = ["taught", ...words.slice(0, 3)].join("_");
  while (taken.has(name)) name += "_2";
  return name;
}
