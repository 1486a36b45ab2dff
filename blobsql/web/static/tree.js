// Edits to a query's tree. Only the server parses or prints the language.

const plain = { negated: false, weight: 1 };

export const like = (example, negated = false) => ({
  kind: "like",
  example,
  settings: {},
  ...plain,
  negated,
});

export const isJunction = (operator) => operator === "AND" || operator === "OR";

const joined = (operator, operands) => ({ ...plain, ...joining(operator, operands) });

const joining = (operator, operands) =>
  isJunction(operator)
    ? { kind: "group", operator, operands }
    : { kind: "relation", operator, operands: operands.map((x) => Object.assign(x, plain)) };

/** Return the `like` nodes in the order of the text. Each one's place gives its colour. */
export const likes = (node) =>
  !node ? [] : node.kind === "like" ? [node] : node.operands.flatMap(likes);

/** Return what a result has a match for: each `like` or relation, and whether it counts against. */
export function terms(node, against = false) {
  against = against !== node.negated;
  return node.kind === "group"
    ? node.operands.flatMap((x) => terms(x, against))
    : [{ node, against }];
}

export const added = (root, operator, node) => (root ? joined(operator, [root, node]) : node);

export function without(node, removed) {
  if (node === removed) return null;
  if (node.operands) node.operands = node.operands.map((x) => without(x, removed)).filter(Boolean);
  return node;
}

/** Join the operands at `place` and after it by AND, OR or a relation. */
export function rejoin(node, place, operator) {
  if (node.operands.length === 2) Object.assign(node, joining(operator, node.operands));
  else node.operands.splice(place, 2, joined(operator, node.operands.slice(place, place + 2)));
}

/** Return a tree with no group of one, no needless nesting, and no weight at its root. */
export const tidied = (root) => root && Object.assign(flattened(root), { weight: 1 });

function flattened(node) {
  if (node.kind === "like") return node;
  const merges = (x) =>
    x.kind === "group" && x.operator === node.operator && !x.negated && x.weight === 1;
  node.operands = node.operands.map(flattened).flatMap((x) => (merges(x) ? x.operands : [x]));
  if (node.operands.length > 1) return node;
  const [only] = node.operands;
  return Object.assign(only, { negated: only.negated !== node.negated, weight: node.weight });
}
