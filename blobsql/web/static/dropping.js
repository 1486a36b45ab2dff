// Take a photo that is dropped, pasted or chosen, and show its blobs.

import { $, complain, toast } from "./dom.js";
import { inspect } from "./inspector.js";
import { state } from "./state.js";
import * as uploads from "./uploads.js";

$("#open-photo").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  open(target.files[0]);
  target.value = "";
};

addEventListener("paste", (event) => open(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("#drop").hidden = false;
});
$("#drop").ondragleave = () => ($("#drop").hidden = true);
addEventListener("drop", (event) => {
  $("#drop").hidden = true;
  if (event.dataTransfer.files.length) event.preventDefault();
  open(event.dataTransfer.files[0]);
});

async function open(file) {
  if (!file || !state.collection) return;
  toast(`Finding the blobs of ${file.name}…`, "waiting");
  try {
    inspect(await uploads.addPhoto(file));
    $("#toast").hidePopover();
  } catch (error) {
    complain({ message: `can't use ${file.name}: ${error.message}`, hint: error.hint });
  }
}
