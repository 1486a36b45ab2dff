// Take the query along to another collection, less the terms that can't run there.

import * as api from "./api.js";
import { nameOf } from "./cards.js";
import * as lessons from "./lessons.js";
import * as search from "./search.js";
import { state } from "./state.js";
import * as trees from "./tree.js";

/** Return the query's `text` for a collection, and what was `lost` from it and why. */
export async function carried(collection) {
  await search.readable().catch(() => {});
  let tree = state.unread ? null : structuredClone(state.tree);
  const lost = [];

  /** Return why a term can't run there, if it can't. */
  const fault = (node) =>
    api.post("query", { ...search.request(trees.tidied({ ...node }), collection), k: 0 }).then(
      () => null,
      (error) => (error.status === 400 ? error : Promise.reject(error)),
    );

  for (const node of trees.leaves(tree)) {
    const [name, error] = [nameOf(node), await fault(node)];
    if (!error) continue;
    const part = lessons.of(node) ? "marks" : "settings";
    if (lessons.of(node)) lessons.forget(node);
    else if (node.settings) node.settings = {};
    if (await fault(node)) {
      tree = trees.without(tree, node);
      lost.push(`${name} (${error.message.replace(/ at line \d+, column \d+/, "")})`);
    } else lost.push(`the ${part} of ${name}`);
  }
  if (!lost.length) return { text: state.text, lost };
  const written = tree && (await api.post("parse", { query: trees.tidied(tree) }));
  return { text: written?.text ?? "", lost };
}
