// The explanation of a stored picture's score: its rank, and each term's score and distances.

import * as api from "./api.js";
import { counted, errorText, html, setChildren } from "./dom.js";
import { isFormula } from "./query_tree.js";
import { MOST_RESULTS } from "./search.js";
import { state } from "./state.js";
import { matchesOf } from "./term_matches.js";

/** Fill an element with the explanation, and call `mark` with the blobs that matched. */
export async function showExplanation(element, picture, mark) {
  const { answer, error, collection } = state;
  element.hidden =
    !answer || Boolean(error) || !picture.id || picture.collection !== collection.name;
  if (element.hidden) return;
  const about = { ...answer.asked, image_id: picture.id };
  setChildren(element, html("p", { class: "tip" }, "Scoring…"));
  try {
    // The rank is among all the images, whatever the filter leaves.
    const listed = !answer.among && answer.results.find((x) => x.image_id === picture.id);
    const result = listed || (await api.post("rank", about));
    const rows = await api.post("explain", about);
    const matches = matchesOf(answer.tree, { ...result, picture });
    for (const match of matches) match.parts = await scoredParts(match.node, about);
    if (answer !== state.answer) return;
    const rank = result.rank
      ? `rank ${result.rank.toLocaleString("en")}`
      : `below the best ${MOST_RESULTS.toLocaleString("en")}`;
    const searched = counted(listed ? answer.images : collection.images, "image");
    mark(matches.flatMap((x) => x.marks));
    setChildren(
      element,
      html("h3", {}, `Scores ${result.score.toFixed(3)}, ${rank} of ${searched}`),
      matches.map((match) =>
        reasons(
          match,
          rows.filter((x) => isAbout(match, x)),
        ),
      ),
    );
  } catch (failure) {
    setChildren(element, html("p", { class: "tip" }, errorText(failure)));
  }
}

/** Return the operands of the relations in a term, each as a query for one blob. */
function relationParts(node) {
  const alone = (x) =>
    isFormula(x) || x.negated ? { kind: "same", operands: [x] } : { ...x, weight: 1 };
  return (node.operands ?? []).flatMap((x) => [
    ...relationParts(x),
    ...(node.kind === "relation" ? [alone(x)] : []),
  ]);
}

/** Score each part of a term's relations by itself, wherever it is in the image. */
async function scoredParts(node, { image_id, ...asked }) {
  const parts = [];
  for (const query of relationParts(node)) {
    const { text, results } = await api.post("query", { ...asked, query, among: [image_id] });
    parts.push({ text, score: results[0]?.score ?? 0 });
  }
  return parts;
}

function isAbout(match, row) {
  const steps = (x) => (x.steps ?? []).map(({ step }) => step).join();
  return row.term === match.term && steps(row) === steps(match);
}

function reasons(match, rows) {
  const { node, term, score, steps = [], strength, parts } = match;
  const { cutoff } = state.collection;
  const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
  const fails = (value) => value < cutoff && badge(`fails: under ${cutoff}`, "fails");
  const line = (words, value, badges) =>
    html("p", {}, words, html("span", {}, badges, html("b", {}, value.toFixed(3))));
  // The badges stand beside the last score that is the term's own, and not a blend's.
  const last = steps.findLastIndex((x) => x.step !== "blend");
  const badgesAt = (at) =>
    at === last && [fails(strength), rows.some((x) => x.decided) && badge("decided")];
  const step = (text) => html("code", { class: "step" }, text);
  const misplaced =
    node.kind === "relation" && score < cutoff && parts.every((x) => x.score >= cutoff);
  const cells = (x) => [
    x.blob_id ? `b${x.blob_id}` : "image",
    x.example === term ? x.feature : `${x.example} ${x.example_score.toFixed(2)}, ${x.feature}`,
    `distance ${x.distance.toFixed(3)} × ${Number(x.weight.toPrecision(3))}`,
  ];
  const lines = new Map(rows.filter((x) => x.feature).map((x) => [cells(x).join(), cells(x)]));
  return html(
    "div",
    { class: "reason" },
    line([match.dots(), html("code", {}, term)], score, badgesAt(-1)),
    parts.map((x) => line(step(`${x.text}, anywhere`), x.score, fails(x.score))),
    misplaced &&
      html("p", {}, step(`Both are there, but not arranged as ${node.operator.replace("_", " ")}`)),
    steps.map((x, at) => line(step(`after ${x.step}`), x.score, badgesAt(at))),
    html(
      "table",
      {},
      [...lines.values()].map((row) =>
        html(
          "tr",
          {},
          row.map((cell) => html("td", {}, cell)),
        ),
      ),
    ),
  );
}
