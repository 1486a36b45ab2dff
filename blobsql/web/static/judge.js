// Judging (second paper, 4 and 6): the best images in random order, ticked for meaning or looks.

import * as api from "./api.js";
import { $, complain, counted, html, notice, percent, refill, toast } from "./dom.js";
import { ratio, thumbnail } from "./photo.js";
import { on, state } from "./state.js";

const SHOWN = 15;
const LISTED = 10;
const form = $("#round");
const save = form.querySelector("button");
let judged = null; // the answer whose images are on show

on("answer view", () => {
  if (state.view !== "judge") return;
  const answer = state.error ? null : state.answer;
  form.hidden = !answer?.results.length;
  if (answer !== judged) deal(answer);
  list().catch(complain);
});

form.onchange = ({ target }) => {
  if (target.name === "criterion" && save.disabled) deal(judged);
  else if (target.name !== "judge") count();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  const fields = new FormData(form);
  save.disabled = true;
  try {
    await api.post("judgements", {
      query: judged.text,
      collection: state.collection.name,
      criterion: fields.get("criterion"),
      judge: fields.get("judge").trim(),
      shown: judged.results.slice(0, SHOWN).map((x) => x.image_id),
      ticked: fields.getAll("ticked").map(Number),
    });
  } catch (error) {
    count();
    return complain(error);
  }
  save.textContent = "Saved";
  toast("Saved. Change the query or the criterion for another round.");
  list().catch(complain);
};

function deal(answer) {
  judged = answer;
  const shuffled = (answer?.results ?? [])
    .slice(0, SHOWN)
    .map(({ picture }) => ({ picture, order: Math.random() }))
    .sort((a, b) => a.order - b.order);
  // No file names, which often give the subject away.
  refill(
    $("#candidates"),
    shuffled.map(({ picture }, place) =>
      html(
        "li",
        { class: "card", style: { "--ratio": ratio(picture) } },
        html(
          "label",
          { class: "photo" },
          thumbnail(picture, `Image ${place + 1}`),
          html("input", { type: "checkbox", name: "ticked", value: picture.id }),
        ),
      ),
    ),
  );
  count();
}

function count() {
  save.disabled = false;
  save.textContent = `Save ${counted(new FormData(form).getAll("ticked").length, "tick")}`;
}

async function list() {
  const rounds = await api.get("judgements", { collection: state.collection.name });
  const row = ({ query, criterion, judge, shown, ticked }) =>
    html(
      "tr",
      {},
      html("td", {}, html("code", {}, query)),
      [
        criterion,
        judge,
        `${ticked.length} of ${shown.length}`,
        percent(ticked.length / shown.length),
      ].map((x) => html("td", {}, x)),
    );
  refill(
    $("#rounds"),
    form.hidden &&
      notice(
        "Nothing to judge yet",
        html("p", {}, "Make a query, and its best images will show here."),
      ),
    rounds.length > 0 && [
      html(
        "div",
        { class: "heading" },
        html("h2", {}, "Latest rounds"),
        html(
          "p",
          {},
          `${counted(rounds.length, "round")} in all, which `,
          html("code", {}, "blobsql evaluate --judgements"),
          " reports on",
        ),
      ),
      html(
        "table",
        {},
        html(
          "tr",
          {},
          ["Query", "For", "Judge", "Ticked", "Precision"].map((x) => html("th", {}, x)),
        ),
        rounds.slice(-LISTED).reverse().map(row),
      ),
    ],
  );
}
