// Adapting the query when the user switches collection, by dropping what can't run there.

import * as api from "./api.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { state } from "./state.js";
import * as teaching from "./teaching.js";
import { nameOf } from "./term_cards.js";

/** Return the query's `text` for another collection, and a description of each part `lost`. */
export async function portQuery(collection) {
  await search.untilParsed().catch(() => {});
  let tree = state.unparsed ? null : structuredClone(state.tree);
  const lost = [];

  /** Return why a term can't run there, if it can't. */
  const errorOf = (node) =>
    api.post("query", { ...search.request(trees.normalize({ ...node }), collection), k: 0 }).then(
      () => null,
      (error) => (error.status === 400 ? error : Promise.reject(error)),
    );

  for (const node of trees.leaves(tree)) {
    const [name, error] = [nameOf(node), await errorOf(node)];
    if (!error) continue;
    const part = teaching.feedbackOf(node) ? "marks" : "settings";
    if (teaching.feedbackOf(node)) node.example = teaching.originOf(node);
    else if (node.settings) node.settings = {};
    if (await errorOf(node)) {
      tree = trees.without(tree, node);
      lost.push(`${name} (${error.message})`);
    } else lost.push(`the ${part} of ${name}`);
  }
  if (!lost.length) return { text: state.text, lost };
  const written = tree && (await api.post("parse", { query: trees.normalize(tree) }));
  return { text: written?.text ?? "", lost };
}
