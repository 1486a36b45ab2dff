// Pair a result's matches with the terms of its query.

import { html } from "./dom.js";
import { state, termColor } from "./state.js";
import { leaves, terms } from "./tree.js";

const ANY_TERM = "#fff";

/**
 * Return each match with its `contribution` after any NOT and WEIGHT, the `marks` to draw on its
 * photo, and `dots` in its examples' colours. A mark has the `place` of its example among them.
 */
export function matchesOf(tree, { picture, matches }) {
  const all = leaves(tree);
  return terms(tree).map(({ node, against }, at) => {
    const match = matches[at];
    const marks = used(node, match).map(({ id, leaf, spare }) => ({
      blob: picture.blobs.find((x) => x.id === id),
      place: all.indexOf(leaf),
      color: leaf ? termColor(all.indexOf(leaf)) : ANY_TERM,
      against: against !== Boolean(spare),
    }));
    // What is unwanted is worth pointing out only where it is there.
    const spoilt = match.score >= state.collection.cutoff ? against : !against;
    const dot = (leaf) =>
      html("i", {
        class: against !== (leaf !== node && leaf.negated) ? "dot against" : "dot",
        style: { "--term": termColor(all.indexOf(leaf)) },
      });
    return {
      ...match,
      node,
      against,
      place: all.indexOf(roles(node)[0]),
      contribution: match.steps?.at(-1).score ?? match.score,
      marks: marks.filter((x) => x.blob && (spoilt || !x.against)),
      dots: () => leaves(node).map(dot),
    };
  });
}

/** Return the blobs that a term used, each with its example. A `spare` one is one too many. */
function used(node, { blob_id, other_blob_id, blob_ids = [blob_id] }) {
  const cast = roles(node);
  const most = node.kind === "count" && { "<": 0, "<=": 0, "=": node.number }[node.comparison];
  if (cast.length === 1)
    return blob_ids.map((id, at) => ({ id, leaf: cast[0], spare: most !== false && at >= most }));
  // A blob with two roles is listed once, and then only the first two roles are sure.
  const sure = blob_ids.length === cast.length;
  return blob_ids.map((id, at) => ({
    id,
    leaf: sure || at === 0 || (at === 1 && other_blob_id !== null) ? cast[at] : null,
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
