import { h } from "../lib/dom.js";
import { asText } from "../lib/json.js";
import { iconButton } from "../parts/controls.js";
import { icon } from "../parts/icons.js";

/** Enter sends, and Shift-Enter makes a new line. A message that could not be sent is put back. */
export function composer({ text, extra, send, stop }) {
  const attributes = { rows: 1, placeholder: "Message", "aria-label": "Message", "data-focus": true, onkeydown };
  const input = h("textarea", attributes, asText(text));
  const sendButton = h("button.icon-button.primary", { title: "Send", "aria-label": "Send" }, icon("send"));
  const stopButton = iconButton("stop", "Stop the reply", stop);
  let sending = false;

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    input.form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const message = input.value;
    if (!message.trim() || sending || sendButton.hidden) return;
    [sending, input.value] = [true, ""];
    try {
      await send(message);
    } catch (error) {
      input.value = message + input.value;
      throw error;
    } finally {
      sending = false;
    }
  }

  function setBusy(busy) {
    if (!busy && !stopButton.hidden && document.activeElement === document.body) input.focus();
    [sendButton.hidden, stopButton.hidden] = [busy, !busy];
  }

  return {
    element: h("form.composer", { onsubmit }, extra, h("div.entry", {}, input, sendButton, stopButton)),
    setBusy,
  };
}
