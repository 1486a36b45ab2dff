// Building and editing a query's tree. Only the server parses or prints the language.

const plain = { negated: false, weight: 1 };

export const like = (example, negated = false) => ({
  kind: "like",
  example,
  settings: {},
  bare: Boolean(example.phrase),
  ...plain,
  negated,
});

export const named = (name) => ({ ...like({ name }), bare: true });

export const label = (name) => ({ kind: "label", label: name, ...plain });

/** Return the nodes that hold no others in the text's order, which decides their colours. */
export const leaves = (node) =>
  !node ? [] : node.operands ? node.operands.flatMap(leaves) : [node];

/** Return the terms that have an example. Words may differ in case. */
export function withExample(tree, example) {
  const key = ({ center, ...rest } = {}) => JSON.stringify([Boolean(center), rest]).toLowerCase();
  return leaves(tree).filter((x) => key(x.example) === key(example));
}

/** Return whether a node combines its operands' scores, which may have weights. */
export const isFormula = (node) => node.kind === "group" || node.kind === "blend";

export const hasCount = (node) => node.kind === "count" || Boolean(node.operands?.some(hasCount));

/** Return the terms that a formula joins, each with whether it counts `against` the formula. */
export function terms(node, against = false) {
  const isAgainst = against !== node.negated;
  return isFormula(node)
    ? node.operands.flatMap((x) => terms(x, isAgainst))
    : [{ node, against: isAgainst }];
}

/** Return, as an object, those of some [name, value] pairs that a text or a tree mentions. */
export function mentionedIn(query, pairs) {
  const words = new Set(JSON.stringify(query).toLowerCase().match(/\w+/g));
  return Object.fromEntries(pairs.filter(([name]) => words.has(name)));
}

/** Return a tree with `node` joined to it by an operator. */
export const append = (root, operator, node) => (root ? joined(operator, [root, node]) : node);

/** Remove a node from a tree, in place. Return the tree, or null if nothing is left. */
export function without(node, removed) {
  if (node === removed) return null;
  if (node.operands) node.operands = node.operands.map((x) => without(x, removed)).filter(Boolean);
  return node.operands?.length === 0 ? null : node;
}

/** Join the operands at `place` and after it by AND, OR, "same" or a relation. */
export function setOperator(node, place, operator) {
  const pair = joined(operator, node.operands.slice(place, place + 2));
  if (node.operands.length === 2) replaceNode(node, pair);
  else node.operands.splice(place, 2, pair);
}

/** Wrap a node, in place, in `count(...) >= 2`. */
export function count(node) {
  const operands = [{ ...node, ...plain }];
  replaceNode(node, { kind: "count", operands, comparison: ">=", number: 2, ...plain });
}

/** Replace a `count` or a `same`, in place, with its operand. */
export const unwrap = (node) => replaceNode(node, node.operands[0]);

/** Return a tree with no group of one, no needless nesting, and weights only in formulas. */
export const normalize = (root) => root && Object.assign(flattened(root), { weight: 1 });

function joined(operator, operands) {
  if (operator === "same") return { kind: "same", operands: [joined("AND", operands)], ...plain };
  const kind = operator === "AND" || operator === "OR" ? "group" : "relation";
  return { kind, operator, operands, ...plain };
}

/** Replace a node's contents with another's, keeping its NOT and its WEIGHT. */
function replaceNode(node, other) {
  const fields = { ...other, negated: node.negated !== other.negated, weight: node.weight };
  for (const name of Object.keys(node)) delete node[name];
  return Object.assign(node, fields);
}

function flattened(node) {
  if (!node.operands) return node;
  const merges = (x) =>
    x.kind === "group" && x.operator === node.operator && !x.negated && x.weight === 1;
  node.operands = isFormula(node)
    ? node.operands.map(flattened).flatMap((x) => (merges(x) ? x.operands : [x]))
    : node.operands.map(normalize);
  const [first, second] = node.operands;
  const needed = node.kind === "count" || (node.kind === "same" ? first.operands : second);
  return needed ? node : Object.assign(first, lifted(first, node));
}

const lifted = (only, parent) => ({
  negated: only.negated !== parent.negated,
  weight: parent.weight,
});
