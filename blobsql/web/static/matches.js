// Pair a result's matches with the terms of its query.

import { html } from "./dom.js";
import { termColor } from "./state.js";
import { likes, terms } from "./tree.js";

/** Return each match with the `marks` to draw on its photo, and `dots` in its examples' colours. */
export function matchesOf(tree, { picture, matches }) {
  const all = likes(tree);
  return terms(tree).map(({ node, against }, place) => {
    const match = matches[place];
    const colors = likes(node).map((like) => termColor(all.indexOf(like)));
    const blobs = [match.blob_id, match.other_blob_id].map((id) =>
      picture.blobs.find((x) => x.id === id),
    );
    return {
      ...match,
      marks: colors
        .map((color, side) => ({ blob: blobs[side], color, against }))
        .filter((x) => x.blob),
      dots: () =>
        colors.map((color) =>
          html("i", { class: against ? "dot against" : "dot", style: { "--term": color } }),
        ),
    };
  });
}
