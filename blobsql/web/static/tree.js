// Edits to a query's tree. Only the server parses or prints the language.

const plain = { negated: false, weight: 1 };

export const like = (example, negated = false) => ({
  kind: "like",
  example,
  settings: {},
  bare: Boolean(example.phrase),
  ...plain,
  negated,
});

export const label = (name) => ({ kind: "label", label: name, ...plain });

/** Return the `like` and `label` nodes in the order of the text. A place gives a colour. */
export const leaves = (node) =>
  !node ? [] : node.operands ? node.operands.flatMap(leaves) : [node];

export const hasCount = (node) => node.kind === "count" || Boolean(node.operands?.some(hasCount));

/** Return the terms that a formula joins, each with whether it counts `against` the formula. */
export function terms(node, against = false) {
  const turned = against !== node.negated;
  return node.kind === "group"
    ? node.operands.flatMap((x) => terms(x, turned))
    : [{ node, against: turned }];
}

/** Return, as an object, those of some [name, value] pairs that a text or a tree mentions. */
export function named(query, pairs) {
  const words = new Set(JSON.stringify(query).toLowerCase().match(/\w+/g));
  return Object.fromEntries(pairs.filter(([name]) => words.has(name)));
}

export const added = (root, operator, node) => (root ? joined(operator, [root, node]) : node);

export function without(node, removed) {
  if (node === removed) return null;
  if (node.operands) node.operands = node.operands.map((x) => without(x, removed)).filter(Boolean);
  return node.operands?.length === 0 ? null : node;
}

/** Join the operands at `place` and after it by AND, OR, "same" or a relation. */
export function rejoin(node, place, operator) {
  const pair = joined(operator, node.operands.slice(place, place + 2));
  if (node.operands.length === 2) become(node, pair);
  else node.operands.splice(place, 2, pair);
}

export function count(node) {
  const operands = [{ ...node, ...plain }];
  become(node, { kind: "count", operands, comparison: ">=", number: 2, ...plain });
}

/** Take a `count` or a `same` away from round its operand. */
export const unwrap = (node) => become(node, node.operands[0]);

/** Return a tree with no group of one, no needless nesting, and weights only in groups. */
export const tidied = (root) => root && Object.assign(flattened(root), { weight: 1 });

function joined(operator, operands) {
  if (operator === "same") return { kind: "same", operands: [joined("AND", operands)], ...plain };
  const kind = operator === "AND" || operator === "OR" ? "group" : "relation";
  return { kind, operator, operands, ...plain };
}

/** Let a node be another, and keep the NOT and the WEIGHT that it has. */
function become(node, other) {
  const fields = { ...other, negated: node.negated !== other.negated, weight: node.weight };
  for (const name of Object.keys(node)) delete node[name];
  return Object.assign(node, fields);
}

function flattened(node) {
  if (!node.operands) return node;
  const merges = (x) =>
    x.kind === "group" && x.operator === node.operator && !x.negated && x.weight === 1;
  node.operands =
    node.kind === "group"
      ? node.operands.map(flattened).flatMap((x) => (merges(x) ? x.operands : [x]))
      : node.operands.map(tidied);
  const [first, second] = node.operands;
  const needed = node.kind === "count" || (node.kind === "same" ? first.operands : second);
  return needed ? node : Object.assign(first, lifted(first, node));
}

const lifted = (only, parent) => ({
  negated: only.negated !== parent.negated,
  weight: parent.weight,
});
