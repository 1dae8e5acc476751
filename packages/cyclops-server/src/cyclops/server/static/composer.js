// The box in which a message is written, with its attachments.

import { $, button, el, newId } from "./dom.js";

const MAX_BYTES = 20 * 2 ** 20; // As base64, this fits the server's limit on a request.
const drafts = new Map();
let draft;

export function showProblem(message, retry) {
  $("problem").replaceChildren(message ?? "", retry ? button("Retry", retry) : "");
  $("problem").hidden = !message;
}

/** `key` is the conversation's id, or empty for one that has no address yet. */
export function openDraft(key) {
  if (!drafts.has(key)) {
    const kept = JSON.parse(sessionStorage.getItem(`cyclops.draft:${key}`));
    drafts.set(key, { id: newId(), text: "", files: [], ...kept, key });
  }
  draft = drafts.get(key);
  showProblem();
  render();
}

/** A new conversation has got its address. What was typed meanwhile goes with it. */
export function moveDraft(key) {
  sessionStorage.removeItem("cyclops.draft:");
  drafts.delete("");
  drafts.set(key, draft);
  change(draft, { key, id: draft.id });
}

/** Puts messages that were not sent after all before what is in the box. */
export function returnToBox(key, texts) {
  const target = drafts.get(key) ?? draft;
  change(target, { text: [...texts, target.text].filter(Boolean).join("\n") });
  render();
}

export function setMode(mode) {
  const [label, placeholder] = {
    running: ["Steer", "Steer the agent while it works…"],
    asked: ["Answer", "Write your answer…"],
    idle: ["Send", "Write a message…"],
  }[mode];
  $("stop").hidden = mode !== "running";
  $("send").textContent = label;
  $("text").placeholder = placeholder;
}

/** A draft keeps its id until it is edited, so that a retry runs once. It outlasts a reload. */
function change(target, fields) {
  Object.assign(target, { id: newId() }, fields);
  const name = `cyclops.draft:${target.key}`;
  sessionStorage.removeItem(name);
  for (const files of target.text || target.files.length ? [target.files, []] : []) {
    try {
      return sessionStorage.setItem(name, JSON.stringify({ ...target, files }));
    } catch {} // A browser keeps a few megabytes. Past that, only the text is kept.
  }
}

/** `senderFor()` gives a function that sends to the conversation that is open, or throws. */
export function setUpComposer(senderFor) {
  async function submit(kept, send) {
    const sent = { id: kept.id, text: kept.text, files: kept.files };
    if (!sent.text.trim() && !sent.files.length) return;
    change(kept, { text: "", files: [] });
    showProblem();
    render();
    try {
      await send(sent);
    } catch (error) {
      const since = kept.text && { id: newId(), text: `${sent.text}\n${kept.text}` };
      change(kept, { ...sent, ...since, files: [...sent.files, ...kept.files] });
      render();
      const where = kept === draft ? "" : "Your message in another conversation was not sent. ";
      showProblem(where + error.message, () => submit(kept, send));
    }
  }

  $("composer").onsubmit = (event) => {
    event.preventDefault();
    submit(draft, senderFor());
  };
  $("text").oninput = () => {
    change(draft, { text: $("text").value });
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
    if (target.files.reduce((sum, other) => sum + other.size, file.size) > MAX_BYTES) {
      return showProblem(`${file.name} was not attached: a message can carry 20 MB. Attach a part of it.`);
    }
    const reader = new FileReader();
    await new Promise((done) => Object.assign(reader, { onloadend: done }).readAsDataURL(file));
    if (reader.error) return showProblem(`${file.name} cannot be read. Attach a file, not a folder.`);
    const data = reader.result.slice(reader.result.indexOf(",") + 1);
    change(target, { files: [...target.files, { name: file.name, mimeType: file.type, size: file.size, data }] });
    render();
  }
}

function render() {
  $("text").value = draft.text;
  $("files").replaceChildren(...draft.files.map((file) => {
    const remove = button("×", () => {
      change(draft, { files: draft.files.filter((other) => other !== file) });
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
