// Turning a verdict on a result or a blob into marks: which blob teaches which term.
//
// A term is given by its `place` among the leaves of the tree whose results the user was looking at.

import * as api from "./api.js";
import { exampleOf, isAboutImage, isWhole, reload } from "./picture_cache.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { state } from "./state.js";
import * as teaching from "./teaching.js";
import { matchesOf } from "./term_matches.js";

const ROUNDING = 1e-9;

/** Return "good" or "bad" if the query has such a mark on a picture. */
export const verdictOn = (picture) =>
  ["bad", "good"].find((kind) => marksOn(picture).some((x) => x.kind === kind));

/** Mark a result of an answer "good" or "bad", or take the mark away if it has that one. */
export async function markResult(answer, result, kind) {
  const { picture } = result;
  const choose = kind === "good" ? supportingBlobs : weakestBlob;
  const undoes = verdictOn(picture) === kind;
  const [, , chosen] = await Promise.all([
    reload(picture),
    search.untilParsed(),
    undoes ? [] : choose(answer, result),
  ]);
  checkCurrent(answer.tree);
  if (!undoes && !chosen.length) throw new Error("no term has matched anything here to learn from");
  const earlier = marksOn(picture).filter((x) => undoes || x.kind !== kind);
  for (const { blob, place } of chosen) await teach(picture, exampleOf(picture, blob), place, kind);
  for (const { node, example, kind: old } of earlier)
    if (teaching.markKind(node, example) === old)
      await teaching.teach(node, example, null, () => bestOtherExample(picture, example));
  search.treeChanged();
}

/** Mark one example of a picture for the term at `place` in a tree, or for a new term. */
export async function markExample(tree, picture, example, place, kind) {
  checkCurrent(tree);
  await teach(picture, example, place, kind);
}

/** Throw unless the query still begins with a tree's terms, so that its places hold. */
function checkCurrent(tree) {
  const identity = (node) =>
    JSON.stringify([node.negated, node.label ?? node.argument, teaching.originOf(node)]);
  const current = trees.leaves(state.tree).map(identity);
  if (trees.leaves(tree).some((node, place) => identity(node) !== current[place]))
    throw Object.assign(new Error("that photo was a result of the previous search"), {
      hint: "Nothing was marked.",
    });
}

function teach(picture, example, place, kind) {
  const all = trees.leaves(state.tree);
  const wasAdded = (x) => teaching.feedbackOf(x)?.added && isWhole(x.example) === isWhole(example);
  const node = all[place] ?? all.find(wasAdded);
  return teaching.teach(node, example, kind, () => bestOtherExample(picture, example));
}

/** Return the top match in any other image, as a good example to go with a bad mark. */
function bestOtherExample(picture, example) {
  const best = state.answer?.results.find((x) => x.image_id !== picture.id);
  const match = best && matchesOf(state.answer.tree, best).find((x) => x.blob_id && !x.against);
  if (!(isWhole(example) ? best : match)) throw new Error("mark a good one first");
  return isWhole(example) ? { image: best.image_id } : { blob: match.blob_id };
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

/** Return the matches that a result's score rests on, weakest first, each with its `blobs`. */
function neededMatches({ tree }, result) {
  const wanted = matchesOf(tree, result).filter((x) => !x.against);
  const needed = wanted.filter((x) => x.contribution >= result.score - ROUNDING);
  const blobsOf = ({ node, place, marks }) =>
    isAboutImage(node) ? [{ place }] : marks.filter((x) => !x.against);
  return (needed.length ? needed : wanted)
    .sort((a, b) => a.strength - b.strength)
    .map((match) => ({ ...match, blobs: blobsOf(match) }))
    .filter((x) => x.blobs.length);
}

const canLearn = (tree, { place }) => place >= 0 && teaching.isTeachable(trees.leaves(tree)[place]);

/** Return a blob with which to start a new term, or else the whole picture, as a list of one. */
const forNewTerm = (matches) =>
  matches.slice(0, 1).map(() => ({ blob: matches.find((x) => x.blobs[0].blob)?.blobs[0].blob }));

/** Return all the blobs that a good result's score rests on, each with its term's place. */
function supportingBlobs(answer, result) {
  const matches = neededMatches(answer, result);
  const taught = matches.flatMap((x) => x.blobs).filter((x) => canLearn(answer.tree, x));
  return taught.length ? taught : forNewTerm(matches);
}

/** Return, as a list of one, the blob and the place of the term that fit a bad result least. */
async function weakestBlob(answer, result) {
  const matches = neededMatches(answer, result);
  for (const match of matches) {
    const found =
      trees.leaves(match.node).length > 1
        ? await weakestPart(answer, result, match)
        : match.blobs.findLast((x) => canLearn(answer.tree, x)); // a count lists its weakest last
    if (found) return [found];
  }
  return forNewTerm(matches);
}

/** Return the weakest example inside a `same`, a relation or a count, by each one's own score. */
async function weakestPart({ asked, tree }, { image_id }, { term, node, blobs }) {
  const rows = (await api.post("explain", { ...asked, image_id })).filter((x) => x.term === term);
  const scored = (leaf) =>
    rows
      .filter((row) => row.example === leaf.text && teaching.isTeachable(leaf))
      .map((row) => ({
        blob: blobs.find((x) => x.blob.id === row.blob_id)?.blob,
        place: trees.leaves(tree).indexOf(leaf),
        score: row.example_score,
      }));
  function weakest(part) {
    const each = part.operands?.filter((x) => !x.negated).map(weakest) ?? scored(part);
    const sorted = each.filter((x) => x?.blob).sort((a, b) => a.score - b.score);
    return sorted.at(part.operator === "OR" ? -1 : 0); // an OR rests on its best
  }
  return weakest(node);
}
