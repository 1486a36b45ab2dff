// The explanation of a stored picture's score: its rank, and each term's score and distances.

import * as api from "./api.js";
import { counted, errorText, html, setChildren } from "./dom.js";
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
    const [result, rows] = await Promise.all([
      answer.results.find((x) => x.image_id === picture.id) ??
        api.post("rank", { ...about, among: answer.among }),
      api.post("explain", about),
    ]);
    if (answer !== state.answer) return;
    const matches = matchesOf(answer.tree, { ...result, picture });
    const searched = counted(answer.among?.length ?? collection.images, "image");
    const unranked =
      answer.among?.includes(picture.id) === false
        ? "not among those searched"
        : `below the best 1,000 of ${searched}`;
    const rank = result.rank ? `rank ${result.rank.toLocaleString("en")} of ${searched}` : unranked;
    mark(matches.flatMap((x) => x.marks));
    setChildren(
      element,
      html("h3", {}, `Scores ${result.score.toFixed(3)}, ${rank}`),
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

function isAbout(match, row) {
  const steps = (x) => (x.steps ?? []).map(({ step }) => step).join();
  return row.term === match.term && steps(row) === steps(match);
}

function reasons(match, rows) {
  const { term, score, steps = [], contribution } = match;
  const fails = contribution < state.collection.cutoff;
  const badges = [
    fails && html("span", { class: "badge fails" }, "fails"),
    rows.some((x) => x.decided) && html("span", { class: "badge" }, "decided"),
  ];
  // The badges stand beside the score that the image could take: the last.
  const line = (words, value, last) =>
    html("p", {}, words, last && badges, html("b", {}, value.toFixed(3)));
  const cells = (x) => [
    x.blob_id ? `b${x.blob_id}` : "image",
    x.example === term ? x.feature : `${x.example} ${x.feature}`,
    `distance ${x.distance.toFixed(3)} × ${Number(x.weight.toPrecision(3))}`,
  ];
  const lines = new Map(rows.filter((x) => x.feature).map((x) => [cells(x).join(), cells(x)]));
  return html(
    "div",
    { class: "reason" },
    line([match.dots(), html("code", {}, term)], score, !steps.length),
    steps.map((x, at) =>
      line(html("code", { class: "step" }, `after ${x.step}`), x.score, !steps[at + 1]),
    ),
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
