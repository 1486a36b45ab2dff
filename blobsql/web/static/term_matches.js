// Matching a result's blobs to the terms of its query, for drawing and for feedback.

import { html } from "./dom.js";
import { leaves, terms } from "./query_tree.js";
import { state, termColor } from "./state.js";

const ANY_TERM = "#fff";

/**
 * Return each match with its `contribution` after any NOT, WEIGHT and blend, the `marks` to draw on
 * its photo, and `dots` in its examples' colours. A mark has the `place` of its example among them.
 * `strength` is the contribution before a last blend, which gives all its terms one score.
 */
export function matchesOf(tree, { picture, matches }) {
  const all = leaves(tree);
  return terms(tree).map(({ node, against }, at) => {
    const match = matches[at];
    const marks = blobsUsed(node, match).map(({ id, leaf, spare }) => ({
      blob: picture.blobs.find((x) => x.id === id),
      place: all.indexOf(leaf),
      color: leaf ? termColor(all.indexOf(leaf)) : ANY_TERM,
      against: against !== Boolean(spare),
      // Where the cutoff divides "is" from "is not", a blob under it is only the nearest miss.
      weak: state.collection.words && !against && match.score < state.collection.cutoff,
    }));
    // Outline an unwanted blob only if it is what makes the term fail.
    const showUnwanted = match.score >= state.collection.cutoff ? against : !against;
    const dot = (leaf) =>
      html("i", {
        class: against !== (leaf !== node && leaf.negated) ? "dot against" : "dot",
        style: { "--term": termColor(all.indexOf(leaf)) },
      });
    const { steps = [] } = match;
    return {
      ...match,
      node,
      against,
      place: all.indexOf(roles(node)[0]),
      contribution: (steps.at(-1) ?? match).score,
      strength: (steps.findLast((x) => x.step !== "blend") ?? match).score,
      marks: marks.filter((x) => x.blob && (showUnwanted || !x.against)),
      dots: () => leaves(node).map(dot),
    };
  });
}

/** Return the blobs that a term used, each with its example. `spare` ones exceed a count. */
function blobsUsed(node, { blob_id, other_blob_id, blob_ids = [blob_id] }) {
  const examples = roles(node);
  const most = node.kind === "count" && { "<": 0, "<=": 0, "=": node.number }[node.comparison];
  if (examples.length === 1)
    return blob_ids.map((id, at) => ({
      id,
      leaf: examples[0],
      spare: most !== false && at >= most,
    }));
  // A blob with two roles is listed once, and then only the first two roles are sure.
  const sure = blob_ids.length === examples.length;
  return blob_ids.map((id, at) => ({
    id,
    leaf: sure || at === 0 || (at === 1 && other_blob_id !== null) ? examples[at] : null,
    spare: most === 0,
  }));
}

/** Return the example for each blob of an expression: its own blob, and then its partners. */
function roles(node) {
  if (!node.operands) return [node];
  if (node.kind === "relation") {
    const [[own, ...partners], second] = node.operands.map(roles);
    return [own, ...second, ...partners];
  }
  const inner = node.operands.flatMap((x) => terms(x));
  const leading = inner.find((x) => !x.against) ?? inner[0];
  return [roles(leading.node)[0], ...inner.flatMap((x) => roles(x.node).slice(1))];
}
