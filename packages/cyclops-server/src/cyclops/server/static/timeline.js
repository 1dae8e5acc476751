// Where each run's time, tokens and money went.

import { api } from "./api.js";
import { $, el } from "./dom.js";

const KINDS = { model: "Model", summary: "Summary", tool: "Tool", agent: "Sub-agent", handoff: "Handoff", hold: "Approval" };

function duration(ms) {
  if (ms < 1000) return `${Math.max(0, ms)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

function spending(usages) {
  const sum = (read) => usages.reduce((total, usage) => total + read(usage), 0);
  const [input, cached, output] = [sum((u) => u.input + u.cache_read + u.cache_write), sum((u) => u.cache_read), sum((u) => u.output)];
  if (!input && !output) return "";
  const dollars = sum((u) => u.cost?.total ?? 0);
  const isPriced = usages.every((u) => u.cost || !u.total_tokens);
  const cost = isPriced && (dollars > 0 && dollars < 0.0001 ? "under $0.0001" : `$${dollars.toFixed(4)}`);
  const parts = [`${input.toLocaleString()} in`, cached && `${cached.toLocaleString()} cached`, `${output.toLocaleString()} out`, cost];
  return parts.filter(Boolean).join(" · ");
}

function detail(span) {
  if (span.kind === "hold") return span.outcome ? `${span.outcome}${span.by ? ` by ${span.by}` : ""}` : `waiting: ${span.reason}`;
  return [span.cutOff ? "cut off" : span.failed && "did not succeed", span.usage && spending([span.usage])].filter(Boolean).join(" · ");
}

function runView(run) {
  // Waits for a person or a restart can last days, so they are left out of the scale.
  const work = run.spans.filter((span) => span.kind !== "hold");
  const worked = (time) => {
    let [total, covered] = [0, 0];
    for (const span of ordered) {
      const end = Math.min(span.end ?? run.end, time);
      const start = Math.max(span.start, covered);
      const idle = run.gaps.reduce((sum, [from, to]) => sum + Math.max(0, Math.min(end, to) - Math.max(start, from)), 0);
      total += Math.max(0, end - start - idle);
      covered = Math.max(covered, end);
    }
    return total;
  };
  const ordered = [...work].sort((a, b) => a.start - b.start);
  const total = worked(run.end);
  const rows = run.spans.map((span) => {
    const bar = el(`span.bar.${span.kind}`);
    const [from, to] = [worked(span.start), worked(span.kind === "hold" ? span.start : span.end ?? run.end)];
    Object.assign(bar.style, { left: `${(100 * from) / (total || 1)}%`, width: `${(100 * (to - from)) / (total || 1)}%` });
    const name = el("td", el("span.muted", `${KINDS[span.kind]} `), el("span.code", span.name));
    name.style.paddingLeft = `${span.depth * 1.2}em`;
    return el("tr", name, el("td.track", el("div", bar)), el("td.number", span.cutOff ? "?" : span.end ? duration(span.ms) : "…"), el("td.muted", detail(span)));
  });
  const summary = [new Date(run.start).toLocaleString(), duration(total), run.usage && spending([run.usage])];
  return el("article.run", el("h2", run.prompt || "Retry"), el("p.muted", summary.filter(Boolean).join(" · ")), el("table", el("tbody", rows)));
}

let latest = 0;

export async function showTimeline(id) {
  const [column, own] = [$("timeline").firstChild, ++latest];
  const shown = await api(`conversations/${id}/timeline`).then(
    ({ runs }) => (runs.length ? runs.reverse().map(runView) : [el("p.empty.muted", "Nothing has run in this conversation yet.")]),
    (error) => [el("p.error", error.message)],
  );
  if (own === latest) column.replaceChildren(...shown);
}
