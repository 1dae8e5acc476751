"""Each run's model calls, tool calls and decisions, from the times and usage in its log."""

import json
from collections.abc import Mapping, Sequence

from cyclops.server._conversations import Entry
from cyclops.server._decisions import Record
from cyclops.server._http.bodies import Json
from cyclops.server._runs import notes

Path = tuple[str, ...]  # The ids of the calls that lead to a sub-agent, and then a call's own.


def timeline(entries: Sequence[Entry], decided: Mapping[str, Record]) -> list[Json]:
    """Times are in milliseconds. A span's `ms` leaves out the time in which no process ran it."""
    reader = _Reader(decided)
    for entry in entries:
        for change in json.loads(entry.text)["changes"]:
            reader.apply(change, entry.saved_at, ())
        reader.last_saved_at = entry.saved_at
    runs = [_finished(run) for run in reader.runs]
    return [run for run in runs if run["spans"]]


class _Reader:
    def __init__(self, decided: Mapping[str, Record]) -> None:
        self.runs: list[Json] = []
        self.last_saved_at, self._decided = 0, decided
        self._names: dict[Path, str] = {}
        self._calls: dict[Path, Json] = {}
        self._approvals: dict[Path, Json] = {}

    def apply(self, change: Json, saved_at: int, path: Path) -> None:
        match change["kind"]:
            case "claim" if not path and change["resumes"] and self.runs:
                self.runs[-1]["gaps"].append((self.last_saved_at, saved_at))
            case "claim" if not path:
                run = {"start": saved_at, "prompt": "", "usage": None}
                self.runs.append(run | {"spans": [], "gaps": [], "replies": []})
            case _ if not self.runs:
                pass
            case "spent" if not path:
                spent = change["spent"]
                cost = None if spent["unpriced_calls"] else spent["dollars"]
                self.runs[-1]["usage"] = spent["tokens"] | {"cost": cost}
            case "note" if change["key"] == notes.MODEL_CALL:
                call = change["value"]
                kind = "summary" if call["purpose"] == "summary" else "model"
                self.runs[-1]["spans"].append(call | {"kind": kind, "failed": not call["usage"]})
            case "sub_agent":
                self._calls.get((*path, change["call_id"]), {})["kind"] = "agent"
                self.apply(change["change"], saved_at, (*path, change["call_id"]))
            case "message":
                self._message(change["message"], saved_at, path)
            case "inner_call":
                self._names[*path, change["call"]["id"]] = change["call"]["name"]
            case "started" if (key := (*path, change["call_id"])) not in self._calls:
                start = change.get("timestamp") or saved_at
                self._calls[key] = self._span("tool", self._names.get(key, ""), start, key)
            case "postponed" if span := self._calls.pop((*path, change["call_id"]), None):
                self.runs[-1]["spans"].remove(span)
            case "ended" | "inner_result":
                self._end_call(change["result"], path)
            case "held" | "asked":
                self._start_approval(change.get("approval") or change["question"], saved_at, path)
            case "decided" if span := self._approvals.pop((*path, change["call_id"]), None):
                span |= {} if span["end"] else {"end": saved_at, **_verdict(change["decision"])}

    def _start_approval(self, call: Json, saved_at: int, path: Path) -> None:
        key = (*path, call["tool_call_id"])
        if self._approvals.get(key, {}).get("id") == call["id"]:
            return  # Each resume records the calls that still wait again.
        self._approvals[key] = span = self._span("hold", call["name"], saved_at, key)
        span |= {"id": call["id"], "reason": call["reason"]}
        if record := self._decided.get(call["id"]):
            end = max(record.decided_at, saved_at)  # The two come from different clocks.
            span |= {"end": end, "by": record.decided_by, "outcome": record.outcome}

    def _message(self, message: Json, saved_at: int, path: Path) -> None:
        run = self.runs[-1]
        if message["role"] == "toolResult":
            self._end_call(message, path)
        elif message["role"] == "assistant":
            if message["stop_reason"] not in ("error", "aborted"):
                times = {"start": min(message["timestamp"], saved_at), "end": saved_at}
                reply = {"name": message["model"], "usage": message["usage"], "depth": len(path)}
                run["replies"].append({"kind": "model", **reply, **times})
            for block in message["content"]:
                if block["type"] == "toolCall":
                    self._names[*path, block["id"]] = block["name"]
                    self._calls.pop((*path, block["id"]), None)
        elif not (path or run["prompt"] or message.get("synthetic")):
            content = message["content"]
            text = content if isinstance(content, str) else content[0].get("text", "")
            run["prompt"] = text[:200]

    def _end_call(self, result: Json, path: Path) -> None:
        """It also ends whatever is still open inside the call."""
        key, end = (*path, result["tool_call_id"]), result["timestamp"]
        for inner in [other for other in self._approvals if _is_within(other, key)]:
            span = self._approvals.pop(inner)
            span |= {} if span["end"] else {"end": end, "by": None, "outcome": "closed"}
        for inner, span in self._calls.items():
            if span["end"] is None and _is_within(inner, key):
                is_cut_off = inner != key or bool(result.get("interrupted"))
                span["end"] = span["start"] if is_cut_off else max(end, span["start"])
                span |= {"failed": result["is_error"], "cutOff": is_cut_off}
                span["kind"] = "handoff" if result.get("handoff") else span["kind"]

    def _span(self, kind: str, name: str, start: int, key: Path) -> Json:
        depth = "/".join(key).count("/")
        span = {"kind": kind, "name": name, "start": start, "end": None, "depth": depth}
        self.runs[-1]["spans"].append(span)
        return span


def _is_within(inner: Path, outer: Path) -> bool:
    return f"{'/'.join(inner)}/".startswith(f"{'/'.join(outer)}/")


def _finished(run: Json) -> Json:
    gaps, replies, spans = run.pop("gaps"), run.pop("replies"), run["spans"]
    # A run from outside the server, or of an earlier release, has only its replies to go by.
    if not any(span["kind"] in ("model", "summary") for span in spans):
        spans += replies
    spans.sort(key=lambda span: (span["start"], span["depth"]))
    for span in spans:
        if (end := span["end"]) is not None:
            idle = (max(0, min(end, to) - max(span["start"], since)) for since, to in gaps)
            span["ms"] = end - span["start"] - (0 if span["kind"] == "hold" else sum(idle))
    end = max([run["start"], *(span["end"] or span["start"] for span in spans)])
    start = min([run["start"], *(span["start"] for span in spans)])
    return run | {"start": start, "end": end, "gaps": gaps}


def _verdict(decision: bool | str | Json) -> Json:
    """For a decision that was not taken through the server, as by an inline approver."""
    if not isinstance(decision, dict):
        return {"by": None, "outcome": "approved" if decision is True else "denied"}
    if "approve" in decision:
        return {"by": decision["approve"]["by"], "outcome": "approved"}
    return {"by": None, "outcome": "answered"}
