// The Judge view (second paper, 4 and 6): the top results in random order, for people to tick.

import * as api from "./api.js";
import {
  $,
  catchErrors,
  counted,
  html,
  notice,
  percent,
  setChildren,
  showError,
  toast,
} from "./dom.js";
import { aspectRatio, thumbnail } from "./photo_overlay.js";
import { leaves } from "./query_tree.js";
import { on, state } from "./state.js";
import * as teaching from "./teaching.js";

const SHOWN = 15;
const LISTED = 10;
const form = $("#round");
const save = form.querySelector("button");
let shownRound = null; // the query and its pictures, in rank order
// The tab keeps this for Back and a reload: the pictures' `order`, the form's fields, and for each
// criterion the round that was `saved`.
let draft = null;

on("answer view", () => {
  if (state.view !== "judge") return;
  const answer = state.error ? null : state.answer;
  const pictures = (answer?.results ?? []).map((x) => x.picture).filter((x) => !isExample(x));
  form.hidden = !pictures.length;
  if (pictures.length) startRound(answer.asked, pictures.slice(0, SHOWN));
  listRounds().catch(showError);
});

/** Return whether an example or a mark came from a picture, which then matches trivially. */
function isExample({ id, blobs }) {
  const marks = leaves(state.answer.tree).flatMap((node) => {
    const { from = node.example ?? {}, good = [], bad = [] } = teaching.feedbackOf(node) ?? {};
    return [teaching.markOf(from), ...good, ...bad];
  });
  return marks.includes(`i${id}`) || blobs.some((blob) => marks.includes(blob.id));
}

form.oninput = () => {
  const fields = new FormData(form);
  const [criterion, before] = [fields.get("criterion"), draft.criterion];
  let ticked = fields.getAll("ticked").map(Number);
  if (criterion !== before)
    ticked = draft.saved[criterion]?.ticked ?? (draft.saved[before] ? [] : ticked);
  update({ criterion, ticked, judge: fields.get("judge") });
};

form.onsubmit = catchErrors(async (event) => {
  event.preventDefault();
  const { criterion, ticked, saved } = draft;
  const [key, judge] = [shownRound.key, draft.judge.trim()];
  const id = saved[criterion]?.judge === judge ? saved[criterion].id : crypto.randomUUID();
  save.disabled = true;
  try {
    await api.post("judgements", { ...shownRound.round, criterion, judge, ticked });
    if (key === shownRound.key) saved[criterion] = { id, judge, ticked };
  } finally {
    update({});
  }
  toast("Saved. Change the query, the criterion or the name for another round.");
  await listRounds();
});

function startRound({ query, collection }, pictures) {
  const round = { query, collection, shown: pictures.map((x) => x.id) };
  const key = `blobsql.judging ${JSON.stringify(round)}`;
  if (key === shownRound?.key) return;
  shownRound = { key, round };
  draft = JSON.parse(sessionStorage.getItem(key)) ?? {
    order: pictures.map(Math.random),
    criterion: form.criterion.value,
    judge: form.judge.value,
    ticked: [],
    saved: {},
  };
  const order = (picture) => draft.order[pictures.indexOf(picture)];
  // No file names, which often give the subject away.
  const candidate = (picture, place) =>
    html(
      "li",
      { class: "card", style: { "--ratio": aspectRatio(picture) } },
      html(
        "label",
        { class: "photo" },
        thumbnail(picture, `Image ${place + 1}`),
        html("input", { type: "checkbox", name: "ticked", value: picture.id }),
      ),
    );
  setChildren($("#candidates"), pictures.toSorted((a, b) => order(a) - order(b)).map(candidate));
  update({});
}

/** Apply changes to the draft, save it in session storage, and show it in the form. */
function update(changes) {
  const { criterion, judge, ticked, saved } = Object.assign(draft, changes);
  sessionStorage.setItem(shownRound.key, JSON.stringify(draft));
  form.criterion.value = criterion;
  if (form.judge.value !== judge) form.judge.value = judge;
  for (const box of form.querySelectorAll("[name=ticked]"))
    box.checked = ticked.includes(Number(box.value));
  const last = saved[criterion];
  save.disabled = last?.judge === judge.trim() && last.ticked.join() === ticked.join();
  save.textContent = save.disabled ? "Saved" : `Save ${counted(ticked.length, "tick")}`;
}

async function listRounds() {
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
  setChildren(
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
