// Teaching. A term with marks becomes a name such as :taught_cow, whose lesson is bound to each
// search and kept in the address. A mark is a blob's id, an image such as "i42", or a ":name".

import { exampleName, sourceOf } from "./pictures.js";
import { state } from "./state.js";
import { leaves, named } from "./tree.js";
import * as uploads from "./uploads.js";

const FILTERS = ["min_area", "max_area", "center"];

export const of = (node) =>
  Object.hasOwn(state.lessons, node.example?.name) ? state.lessons[node.example.name] : null;

/** A label has no descriptors to learn from, and a sketch only some. */
export const isTeachable = (node) => node.kind === "like" && !node.example.sketch;

export const markOf = ({ blob, image, name }) => blob ?? (image ? `i${image}` : `:${name}`);

/** Return "good" or "bad" if a term has been taught so about an example. */
export const verdict = (node, example) =>
  ["good", "bad"].find((kind) => of(node)?.[kind].includes(markOf(example)));

/** Read the lessons in an address, which anyone may have edited. */
export function parse(json = "{}") {
  const isLesson = ([, x]) => x.from && Array.isArray(x.good) && Array.isArray(x.bad);
  try {
    return Object.fromEntries(Object.entries(JSON.parse(json)).filter(isLesson));
  } catch {
    return {};
  }
}

/** Return the bindings of the lessons that a query's text or tree mentions. */
export function bindings(query) {
  const used = Object.entries(named(query, Object.entries(state.lessons)));
  return Object.fromEntries(used.map(([name, lesson]) => [name, binding(lesson)]));
}

/** Return a lesson as a binding, and as `teach` takes it. Without `from` it is only its marks. */
export function binding({ from, good, bad }) {
  const first = from && !from.phrase ? [markOf(from)] : [];
  const sent = (mark) => uploads.value(String(mark).slice(1)) ?? mark;
  return { good: [...first, ...good].map(sent), bad: bad.map(sent), words: from?.phrase };
}

/** Mark an example "good" or "bad" for a term, or with null take its mark away. */
export async function teach(node, example, kind) {
  const mark = markOf(example);
  const { from, ...marks } = of(node) ?? { from: await origin(node), good: [], bad: [] };
  const [good, bad] = ["good", "bad"].map((x) => [
    ...marks[x].filter((other) => other !== mark),
    ...(x === kind ? [mark] : []),
  ]);
  if (kind === "bad" && !from.phrase && mark === markOf(from) && !good.length)
    throw Object.assign(new Error("that is the example itself"), {
      hint: "Mark a good one first.",
    });
  if (!of(node)) {
    node.example = { name: newName(from) };
    // The features' weights are now learned.
    const kept = Object.entries(node.settings).filter(([name]) => FILTERS.includes(name));
    node.settings = Object.fromEntries(kept);
  }
  state.lessons[node.example.name] = { from, good, bad };
  if (!good.length && !bad.length) forget(node);
}

/** Let a term be again the example that it started from. */
export const forget = (node) => (node.example = of(node).from);

async function origin({ example }) {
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
