// What a person needs to judge a call: a file's diff, and the untrusted text that the model had read.

import { el, fileChips, visible } from "./dom.js";

export function diff(patch) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".muted" };
  const [heading, ...lines] = patch.replaceAll("\r\n", "\n").replace(/\n$/, "").split("\n").map(visible);
  return el("pre.diff", { tabIndex: 0 },
    el("strong", `${heading}\n`), lines.map((line) => el(`span${kinds[line[0]] ?? ""}`, `${line}\n`)));
}

/** Addresses and numbers are what planted text has to supply. The longest come first. */
function addressesIn(fields) {
  const words = fields.flatMap((field) => field.asked.match(/[\p{L}\p{M}\p{N}_.@:/+%=?&#~-]{4,}/gu) ?? []);
  const trimmed = words.map((word) => word.slice(0, 500).replace(/^[.:?-]+|[.:?-]+$/g, ""));
  const addresses = trimmed.filter((word) => word.length > 3 && /[\p{N}@/]|\p{L}\.\p{L}/u.test(word));
  return [...new Set(addresses)].slice(0, 50).sort((a, b) => b.length - a.length);
}

export function evidence({ passages, leftOut, fields }) {
  const marks = addressesIn(fields);
  return el("section.evidence",
    el("h4", "Untrusted text that the model had read"),
    leftOut > 0 && el("p.muted", `${leftOut} earlier passages are left out.`),
    passages.map((passage, n) => {
      const text = visible([passage.text, ...passage.files.map((file) => file.text)].filter(Boolean).join("\n\n"));
      const source = passage.tool ?? passage.sources.join(", ");
      const origin = passage.tool && passage.sources.some((name) => name !== passage.tool) && ` (${passage.sources.join(", ")})`;
      const body = el("pre", { tabIndex: 0 }, highlighted(text, marks));
      const open = n === passages.length - 1 || Boolean(body.querySelector("mark"));
      requestAnimationFrame(() => (body.scrollTop = (body.querySelector("mark")?.offsetTop ?? 0) - 80));
      return el("details", { open },
        el("summary", "From ", el("span.code", source), origin, " ",
          el("span.muted", visible((passage.fields ?? []).map((field) => field.asked).join(", ")))),
        fileChips(passage.files), passage.files.filter((file) => file.data).map(download), text && body);
    }));
}

function highlighted(text, words) {
  if (!words.length) return [text];
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[.+?]/g, "\\$&")).join("|")})`, "iu");
  return text.split(pattern).map((piece, n) => (n % 2 ? el("mark", { title: "Also in the arguments" }, piece) : piece));
}

const download = (file) =>
  el("p", el("a", { href: `data:application/octet-stream;base64,${file.data}`, download: file.name }, `Download ${file.name}`));
