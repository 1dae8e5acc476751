// The record of what was decided, with a search.

import { api } from "./api.js";
import { callCard, outcomeText } from "./call-card.js";
import { $, brief, el, fold } from "./dom.js";

let next, latest = 0, typing;

const query = () => `q=${encodeURIComponent($("decision-search").value)}`;

function row(call) {
  const summary = [el("span.code", call.name), el("span.muted.brief", `${brief(call.fields)} · for ${call.owner}`), el("span.status", outcomeText(call))];
  return fold("call.decision", summary, () => callCard(call.id, { inInbox: true }));
}

export async function showDecisions(more = false) {
  const own = ++latest;
  $("export").href = `api/decisions.csv?${query()}`;
  try {
    const page = await api(`decisions?${query()}${more ? `&after=${next}` : ""}`);
    if (own !== latest) return;
    if (!more) $("decided").replaceChildren();
    $("decided").append(...page.decisions.map(row));
    next = page.next;
    $("more-decisions").hidden = !next;
    $("no-decisions").hidden = Boolean(next) || $("decided").hasChildNodes();
  } catch (error) {
    $("decided").replaceChildren(el("p.error", error.message));
  }
}

$("more-decisions").onclick = () => showDecisions(true);
$("decision-search").oninput = () => (clearTimeout(typing), (typing = setTimeout(showDecisions, 200)));
