// The buttons that mark a whole result good or bad, and so teach the terms that put it there.

import { button, complain, trying } from "./dom.js";
import * as lessons from "./lessons.js";
import { bestOther } from "./picking.js";
import { current, exampleOf, isWhole, title } from "./pictures.js";
import * as search from "./search.js";
import { state } from "./state.js";
import * as trees from "./tree.js";

const SIGNS = { good: "✓", bad: "✕" };
const ROUNDING = 1e-9;

export function markButtons(result, matches) {
  const { picture } = result;
  const given = marksOn(picture);
  const verdict = ["bad", "good"].find((kind) => given.some((x) => x.kind === kind));

  const mark = trying(async (kind) => {
    await Promise.all([current(picture), search.readable()]);
    for (const { node, example } of marksOn(picture)) await lessons.teach(node, example, null);
    if (kind !== verdict) await teach(picture, causes(result, matches, kind), kind).catch(complain);
    search.restructure();
  });

  return Object.entries(SIGNS).map(([kind, sign]) =>
    button(sign, () => mark(kind), {
      class: kind,
      title: `A ${kind} result`,
      "aria-label": `Mark ${title(picture)} ${kind}`,
      "aria-pressed": String(kind === verdict),
      "data-key": kind,
    }),
  );
}

/** Return the marks that the query's terms have on a picture or its blobs. */
function marksOn(picture) {
  const examples = [null, ...picture.blobs].map((blob) => exampleOf(picture, blob));
  return trees
    .leaves(state.tree)
    .filter(lessons.of)
    .flatMap((node) =>
      examples.map((example) => ({ node, example, kind: lessons.verdict(node, example) })),
    )
    .filter((x) => x.kind);
}

/**
 * Return the blobs that a verdict is about, each with the place of its example in the query.
 * In a good result, all that its score rests on are good. In a bad one, blame the weakest.
 */
function causes({ score }, matches, kind) {
  const wanted = matches.filter((x) => !x.against);
  const needed = wanted.filter((x) => x.contribution >= score - ROUNDING);
  const blobsOf = ({ node, place, marks }) =>
    node.example && isWhole(node.example) ? [{ place }] : marks.filter((x) => !x.against);
  const each = (needed.length ? needed : wanted).sort((a, b) => a.contribution - b.contribution);
  const canLearn = ({ place }) =>
    place >= 0 && lessons.isTeachable(trees.leaves(state.tree)[place]);
  const all = each.map(blobsOf).filter((x) => x.length);
  const taught = all.map((x) => x.filter(canLearn)).filter((x) => x.length);
  if (!taught.length) return all.slice(0, 1).map(([{ blob }]) => ({ blob }));
  // A count lists its weakest thing last.
  return kind === "good"
    ? taught.flat()
    : [taught[0].findLast((x) => x.place === taught[0][0].place)];
}

async function teach(picture, blobs, kind) {
  if (!blobs.length) throw new Error("no term has matched anything here to learn from");
  for (const { blob, place } of blobs) {
    let node = trees.leaves(state.tree)[place];
    const example = exampleOf(picture, blob);
    if (!node) {
      node = trees.like(kind === "good" ? example : bestOther(picture, { blob }));
      state.tree = trees.added(state.tree, "AND", node);
    }
    await lessons.teach(node, example, kind);
  }
}
