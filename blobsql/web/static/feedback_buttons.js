// The buttons that mark a whole result good or bad, which teaches the terms that it matched.

import { bestOtherExample } from "./blob_menu.js";
import { button, catchErrors, showError } from "./dom.js";
import { exampleOf, isWhole, reload, title } from "./picture_cache.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { state } from "./state.js";
import * as teaching from "./teaching.js";

const SIGNS = { good: "✓", bad: "✕" };
const ROUNDING = 1e-9;

/** Return a result's two buttons. Pressing the one that is already on removes the mark. */
export function markButtons(result, matches) {
  const { picture } = result;
  const given = marksOn(picture);
  const verdict = ["bad", "good"].find((kind) => given.some((x) => x.kind === kind));

  const mark = catchErrors(async (kind) => {
    await Promise.all([reload(picture), search.untilParsed()]);
    for (const { node, example } of marksOn(picture)) await teaching.teach(node, example, null);
    if (kind !== verdict)
      await teach(picture, blobsToMark(result, matches, kind), kind).catch(showError);
    search.treeChanged();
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
    .filter(teaching.feedbackOf)
    .flatMap((node) =>
      examples.map((example) => ({ node, example, kind: teaching.markKind(node, example) })),
    )
    .filter((x) => x.kind);
}

/**
 * Return the blobs to mark for a result, each with the place of its example in the query. For a
 * good result, those are all that its score depends on. For a bad one, it is the weakest match.
 */
function blobsToMark({ score }, matches, kind) {
  const wanted = matches.filter((x) => !x.against);
  const needed = wanted.filter((x) => x.contribution >= score - ROUNDING);
  const blobsOf = ({ node, place, marks }) =>
    node.example && isWhole(node.example) ? [{ place }] : marks.filter((x) => !x.against);
  const each = (needed.length ? needed : wanted).sort((a, b) => a.contribution - b.contribution);
  const canLearn = ({ place }) =>
    place >= 0 && teaching.isTeachable(trees.leaves(state.tree)[place]);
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
      node = trees.like(kind === "good" ? example : bestOtherExample(picture, { blob }));
      state.tree = trees.append(state.tree, "AND", node);
    }
    await teaching.teach(node, example, kind);
  }
}
