// Shows an exported run from a file. It is read by the service, and stored nowhere.

import { post, Refusal } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { button, when } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { blank, problem } from "../parts/notices.js";
import { recordedPage, startTrace } from "../trace/recorded.js";

export function show(visit) {
  const page = h("div.contents", {});
  const onchange = ({ target }) => open(target.files[0]);
  const picker = h("input", { type: "file", accept: ".json", hidden: true, onchange });
  const choose = (label) => button("upload", label, () => picker.click());

  function invite(fault) {
    const text = "Drop it here: a file from a run's Export button, from node-engine run export, or from Breadboard.";
    const zone = h("div.dropzone", {}, icon("upload"), blank("Open an exported run", text, choose("Choose a file")));
    fill(page, h("div.page.narrow", {}, zone, fault && problem(fault)));
  }

  async function open(file) {
    if (!file) return;
    try {
      const { run, events } = await post("pages/export", file, visit.signal);
      const more = [
        ["Started", run && when(run.created)],
        ["File", file.name],
      ];
      const head = { actions: choose("Open another"), more };
      fill(page, recordedPage(startTrace(run?.flow, run?.changes), events, head, visit));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      invite(`${file.name}: ${error.message.replace("The request body", "It")}`);
    }
    picker.value = "";
  }

  function drop(event) {
    event.preventDefault();
    if (event.type === "drop") open(event.dataTransfer.files[0]);
  }

  for (const type of ["dragover", "drop"]) addEventListener(type, drop, { signal: visit.signal });
  setTitle("Open an export");
  invite();
  return h("div.contents", {}, page, picker);
}
