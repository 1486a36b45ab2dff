// The query's text editor. A copy behind the text area shows the terms' colours and any error.

import * as api from "./api.js";
import { $, errorText, html, setChildren, showError, toast } from "./dom.js";
import { leaves } from "./query_tree.js";
import * as search from "./search.js";
import { on, state, termColor } from "./state.js";

const input = $("#text");
let typingGesture = {}; // typing makes one history entry, until Enter or the focus leaves

input.oninput = () => {
  if (state.view === "browse") search.showView("results");
  search.resetPaging();
  search.setText(input.value, typingGesture);
};
input.onblur = () => (typingGesture = {});
input.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  typingGesture = {};
};

on("text answer", () => {
  if (input.value !== state.text) input.value = state.text;
  $("#steps").hidden = Boolean(state.text);
  mark([]);
});

// The controls edit the tree, so they are disabled until the typed text has been parsed.
on("text tree", () => ($("#terms").disabled = $("#reading").inert = state.unparsed));

on("collection", () => {
  input.placeholder = state.collection.words ? "dog AND NOT sofa" : "like(b1) AND NOT like(b7)";
});

on("answer", () => {
  const { text, error, answer } = state;
  const fault = error?.span && error;
  const examples = leaves(answer?.text === text && answer.tree);
  mark(
    fault
      ? [{ span: fault.span }]
      : examples.map(({ span }, place) => ({ span, color: termColor(place) })),
  );
  input.ariaInvalid = String(Boolean(fault));
  $("#fault").textContent = fault ? errorText(fault) : "";
  $("#fold-text").textContent = fault ? errorText(fault) : text || "Type, or tap a blob";
  $("#panel").classList.toggle("faulty", Boolean(fault));
  $("#copy").hidden = !answer || Boolean(error);
});

function mark(marks) {
  const characters = [...input.value]; // spans count code points
  const parts = [];
  let done = 0;
  for (const {
    span: [start, end],
    color,
  } of marks) {
    const text = characters.slice(start, end).join("");
    parts.push(characters.slice(done, start).join(""));
    parts.push(color ? html("span", { style: { color } }, text) : html("mark", {}, text));
    done = end;
  }
  setChildren($("#marks"), parts, characters.slice(done).join(""), "\n");
}

$("#copy").onclick = async ({ target }) => {
  const { language } = target.dataset;
  if (!language) return;
  const { asked, k, among, results } = state.answer;
  const code = api.post("code", { ...asked, k: results.length || k, among, language });
  // Safari lets a page write to the clipboard only during the click, so hand it a promise.
  const text = code.then((x) => new Blob([x.code], { type: "text/plain" }));
  const written = navigator.clipboard.write([new ClipboardItem({ "text/plain": text })]);
  await Promise.all([text, written]).then(() => toast("Copied"), showError);
};

// The text grows and shrinks as a slider moves, which must not shift the slider under the pointer.
$("#terms").onpointerdown = () => ($("#editor").style.height = `${$("#editor").offsetHeight}px`);
for (const name of ["pointerup", "pointercancel"])
  addEventListener(name, () => ($("#editor").style.height = ""));

$("#fold").onclick = ({ currentTarget: fold }) =>
  (fold.ariaExpanded = String(fold.ariaExpanded !== "true"));
