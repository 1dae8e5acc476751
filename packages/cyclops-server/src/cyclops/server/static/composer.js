// The box in which a message is written, with its attachments.

import { $, button, el, newId } from "./dom.js";

const MAX_BYTES = 20 * 2 ** 20; // As base64, this fits the server's limit on a request.
const drafts = new Map();
let draft;

export function showProblem(message, retry) {
  $("problem").replaceChildren(message ?? "", retry ? button("Retry", retry) : "");
  $("problem").hidden = !message;
}

export function openDraft(conversation) {
  if (!drafts.has(conversation)) drafts.set(conversation, { id: newId(), text: "", files: [] });
  draft = drafts.get(conversation);
  showProblem();
  render();
}

/** A new conversation has got its address. What was typed meanwhile goes with it. */
export function moveDraft(conversation) {
  drafts.set(conversation, draft);
  drafts.delete("");
}

export function setRunning(isRunning) {
  $("stop").hidden = !isRunning;
  $("send").textContent = isRunning ? "Steer" : "Send";
  $("text").placeholder = isRunning ? "Steer the agent while it works…" : "Write a message…";
}

/** `send(message)` throws to keep the draft. It keeps its id until edited, so a retry runs once. */
export function setUpComposer(send) {
  $("composer").onsubmit = async (event) => {
    event.preventDefault();
    const [kept, sent] = [draft, { ...draft }];
    if (!sent.text.trim() && !sent.files.length) return;
    Object.assign(kept, { id: newId(), text: "", files: [] });
    showProblem();
    render();
    try {
      await send(sent);
    } catch (error) {
      const since = kept.text && { id: newId(), text: `${sent.text}\n${kept.text}` };
      Object.assign(kept, sent, since, { files: [...sent.files, ...kept.files] });
      render();
      showProblem(error.message, () => $("composer").requestSubmit());
    }
  };
  $("text").oninput = () => {
    Object.assign(draft, { id: newId(), text: $("text").value });
    resize();
  };
  $("text").onkeydown = (event) => {
    // On a touch screen there is no Shift, so Enter makes a new line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    $("composer").requestSubmit();
  };
  $("attach").onclick = () => $("picker").click();
  $("picker").onchange = () => attach([...$("picker").files]).then(() => ($("picker").value = ""));
  $("text").onpaste = (event) => {
    if (!event.clipboardData.getData("text")) attach([...event.clipboardData.files]);
  };
  $("chat").ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  $("chat").ondrop = (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    attach([...event.dataTransfer.files]);
  };
}

async function attach(files) {
  const target = draft;
  for (const file of files) {
    if (target.files.reduce((sum, each) => sum + each.size, file.size) > MAX_BYTES) {
      return showProblem(`${file.name} was not attached: a message can carry 20 MB. Attach a part of it.`);
    }
    const reader = new FileReader();
    await new Promise((done) => Object.assign(reader, { onloadend: done }).readAsDataURL(file));
    if (reader.error) return showProblem(`${file.name} cannot be read. Attach a file, not a folder.`);
    const data = reader.result.slice(reader.result.indexOf(",") + 1);
    Object.assign(target, { id: newId(), files: [...target.files, { name: file.name, mimeType: file.type, size: file.size, data }] });
    render();
  }
}

function render() {
  $("text").value = draft.text;
  $("files").replaceChildren(...draft.files.map((file) => {
    const remove = button("×", () => {
      Object.assign(draft, { id: newId(), files: draft.files.filter((each) => each !== file) });
      render();
    }, ".quiet");
    remove.ariaLabel = `Remove ${file.name}`;
    return el("li", file.name, remove);
  }));
  resize();
}

function resize() {
  $("text").style.height = "auto";
  if (draft.text) $("text").style.height = `${$("text").scrollHeight}px`;
}
