// Relevance feedback: the good and bad marks that teach a term.
//
// A term with marks becomes a name such as :taught_cow. Its feedback, `{ from, good, bad }`, is
// sent as that name's binding with each search, and is kept in the URL. `from` is the example that
// the term started as. A mark is a blob's id, an image such as "i42", or a ":name".

import { exampleName, sourceOf } from "./picture_cache.js";
import { leaves, mentionedIn } from "./query_tree.js";
import { state } from "./state.js";
import * as uploads from "./uploads.js";

const FILTERS = ["min_area", "max_area", "center"];

/** Return a term's feedback, or null if it has no marks. */
export const feedbackOf = (node) =>
  Object.hasOwn(state.feedback, node.example?.name) ? state.feedback[node.example.name] : null;

/** Return whether a term can be taught. Labels and sketches lack the descriptors for it. */
export const isTeachable = (node) => node.kind === "like" && !node.example.sketch;

/** Return an example in the form of a mark. */
export const markOf = ({ blob, image, name }) => blob ?? (image ? `i${image}` : `:${name}`);

/** Return "good" or "bad" if a term has such a mark on an example. */
export const markKind = (node, example) =>
  ["good", "bad"].find((kind) => feedbackOf(node)?.[kind].includes(markOf(example)));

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
  const used = Object.entries(mentionedIn(query, Object.entries(state.feedback)));
  return Object.fromEntries(used.map(([name, feedback]) => [name, binding(feedback)]));
}

/** Return feedback as the API takes it. Without `from`, only its marks are included. */
export function binding({ from, good, bad }) {
  const first = from && !from.phrase ? [markOf(from)] : [];
  const sent = (mark) => uploads.value(String(mark).slice(1)) ?? mark;
  return { good: [...first, ...good].map(sent), bad: bad.map(sent), words: from?.phrase };
}

/** Mark an example "good" or "bad" for a term, or with null take its mark away. */
export async function teach(node, example, kind) {
  const mark = markOf(example);
  const { from, ...marks } = feedbackOf(node) ?? {
    from: await startingExample(node),
    good: [],
    bad: [],
  };
  const [good, bad] = ["good", "bad"].map((x) => [
    ...marks[x].filter((other) => other !== mark),
    ...(x === kind ? [mark] : []),
  ]);
  if (kind === "bad" && !from.phrase && mark === markOf(from) && !good.length)
    throw Object.assign(new Error("that is the example itself"), {
      hint: "Mark a good one first.",
    });
  if (!feedbackOf(node)) {
    node.example = { name: newName(from) };
    // The features' weights are now learned.
    const kept = Object.entries(node.settings).filter(([name]) => FILTERS.includes(name));
    node.settings = Object.fromEntries(kept);
  }
  state.feedback[node.example.name] = { from, good, bad };
  if (!good.length && !bad.length) forget(node);
}

/** Drop a term's marks, turning it back into the example that it started as. */
export const forget = (node) => (node.example = feedbackOf(node).from);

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
  const taken = new Set(leaves(state.tree).map((x) => x.example?.name));
  let name = ["taught", ...words.slice(0, 3)].join("_");
  while (taken.has(name)) name += "_2";
  return name;
}
