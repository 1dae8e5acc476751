"""Draw the README's chart from the samples that `run.py --json` wrote.

Usage: chart.py SAMPLES.json... > docs/speed.svg
"""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

LABELS = {
    "cyclops": "Cyclops",
    "cyclops-session": "Cyclops, SQLite session",
    "agno": "agno",
    "agent-framework": "Agent Framework",
    "strands": "Strands",
    "openai-agents": "OpenAI Agents SDK",
    "pydantic-ai": "pydantic-ai",
    "langchain": "LangChain",
    "smolagents": "smolagents",
    "langgraph-sqlite": "LangGraph, SQLite",
    "pydantic-ai-dbos": "pydantic-ai, DBOS",
}
SAVES_EACH_STEP = {"cyclops-session", "langgraph-sqlite", "pydantic-ai-dbos"}
PANELS = {
    "warm_cpu_ms": "CPU for a model call, ms",
    "fanout_cpu_s": "CPU for 500 agents, s",
    "cold_wall_ms": "Cold start, ms",
}
LABEL_WIDTH, PANEL_WIDTH, LONGEST_BAR, ROW_HEIGHT, TOP = 210, 220, 160, 24, 44
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title, .ours { font-weight: 600 }
rect { fill: #afb8c1 }
rect.ours { fill: #0969da }
rect.paper { fill: #fff }
"""


def elements(samples: dict[str, dict[str, list[float]]]) -> Iterator[str]:
    names = [name for name in LABELS if name in samples]
    rows = {name: TOP + ROW_HEIGHT * number for number, name in enumerate(names)}
    kinds = {name: "ours" if name.startswith("cyclops") else "other" for name in names}
    for name, y in rows.items():
        label = LABELS[name] + (" *" if name in SAVES_EACH_STEP else "")
        yield f'<text class="{kinds[name]}" x="12" y="{y + 13}">{label}</text>'
    for number, (column, title) in enumerate(PANELS.items()):
        x = LABEL_WIDTH + PANEL_WIDTH * number
        medians = {n: statistics.median(samples[n][column]) for n in names if column in samples[n]}
        yield f'<text class="title" x="{x}" y="26">{title}</text>'
        for name, value in medians.items():
            y, length = rows[name], round(LONGEST_BAR * value / max(medians.values()), 1)
            shown = f"{value:,.0f}" if value >= 10 else f"{value:#.2g}"
            yield f'<rect class="{kinds[name]}" x="{x}" y="{y}" width="{length}" height="16"/>'
            yield f'<text x="{x + length + 6:.1f}" y="{y + 13}">{shown}</text>'
    note = "Lower is better. OpenAI Chat Completions. * Stores each step."
    note += " A missing bar was not measured."
    yield f'<text x="12" y="{TOP + ROW_HEIGHT * len(names) + 18}">{note}</text>'


def main(*paths: str) -> None:
    samples: dict[str, dict[str, list[float]]] = {}
    for path in paths:
        for name, columns in json.loads(Path(path).read_text()).items():
            samples.setdefault(name, {}).update(columns)
    width = LABEL_WIDTH + PANEL_WIDTH * len(PANELS)
    height = TOP + ROW_HEIGHT * len(LABELS.keys() & samples) + 32
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img">')
    print("<title>CPU and cold start of Cyclops and other frameworks</title>")
    print(f'<style>{STYLE}</style><rect class="paper" width="100%" height="100%" rx="6"/>')
    print(*elements(samples), "</svg>", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
