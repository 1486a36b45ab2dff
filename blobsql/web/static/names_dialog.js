// The dialog that lists all of a collection's saved names, to use, rename or delete.

import * as api from "./api.js";
import { $, button, catchErrors, closeOnBackdrop, html, setChildren, toast } from "./dom.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { on, state } from "./state.js";
import * as teaching from "./teaching.js";
import { loadVocabulary } from "./vocabulary.js";

const dialog = $("#names");

closeOnBackdrop(dialog);
dialog.querySelector(".icon").onclick = () => dialog.close();
on("vocabulary", () => dialog.open && list());
on("collection", () => dialog.close());

export const openNames = catchErrors(async () => {
  await loadVocabulary();
  list();
  dialog.showModal();
});

function list() {
  const { names } = state.vocabulary;
  setChildren(
    dialog.querySelector("ul"),
    names.length ? names.map(row) : html("li", { class: "tip" }, "There are none left."),
  );
}

function row({ name, shared }) {
  const input = html("input", {
    value: name,
    required: true,
    disabled: shared,
    "aria-label": `Name of :${name}`,
  });
  function onsubmit(event) {
    event.preventDefault();
    rename(name, teaching.asName(input.value));
  }
  const labelled = (verb) => ({ "aria-label": `${verb} :${name}`, "data-key": verb });
  return html(
    "li",
    {},
    html(
      "form",
      { onsubmit },
      input,
      shared
        ? html("span", { class: "tip" }, "Shared by another collection")
        : [
            html("button", { class: "button", ...labelled("Rename") }, "Rename"),
            button("Delete", () => remove(name), labelled("Delete")),
          ],
      button("Use", () => use(name), labelled("Use")),
    ),
  );
}

const isInQuery = (name) =>
  trees.leaves(state.tree).some((x) => teaching.originOf(x)?.name === name);

const use = catchErrors(async (name) => {
  await search.add(trees.named(name));
  dialog.close();
});

const rename = catchErrors(async (name, newName) => {
  if (newName === name) return;
  await api.post("rename", { name, new_name: newName, collection: state.collection.name });
  toast(`Renamed to :${newName}`);
  if (isInQuery(name) && !state.unparsed) {
    teaching.followRename(name, newName);
    search.treeChanged();
  }
  await loadVocabulary();
});

const remove = catchErrors(async (name) => {
  if (!confirm(`Delete :${name} and its marks? Queries that use it will stop working.`)) return;
  await api.post("forget", { name, collection: state.collection.name });
  if (isInQuery(name)) search.repeat();
  await loadVocabulary();
});
