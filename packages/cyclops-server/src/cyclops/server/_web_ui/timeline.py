"""Each run's model calls, tool calls and decisions, read from the conversation's log."""

import json
from collections.abc import Mapping, Sequence

from cyclops.server._conversations import InboxCall
from cyclops.server._http.bodies import Json


def timeline(entries: Sequence[tuple[int, str]], decided: Mapping[str, InboxCall]) -> list[Json]:
    """Times are those at which the entries were saved, in milliseconds."""
    reader = _Reader(decided)
    for time, entry in entries:
        for change in json.loads(entry)["changes"]:
            reader.apply(change, time, ())
    return [run for run in reader.runs if run["spans"]]


class _Reader:
    """A path is the ids of the calls that lead to a sub-agent, and is empty for the first agent."""

    def __init__(self, decided: Mapping[str, InboxCall]) -> None:
        self.runs: list[Json] = []
        self._decisions = {
            id: {"by": call.decided_by, "outcome": call.outcome} for id, call in decided.items()
        }
        self._names: dict[tuple[str, ...], str] = {}
        self._calls: dict[tuple[str, ...], Json] = {}
        self._approvals: dict[tuple[str, ...], Json] = {}
        self._idle_since: dict[tuple[str, ...], int] = {}

    def apply(self, change: Json, time: int, path: tuple[str, ...]) -> None:
        match change["kind"]:
            case "claim":
                if not path and not (change["resumes"] and self.runs):
                    self.runs.append({"start": time, "end": time, "prompt": "", "spans": []})
                self._idle_since[path] = time
            case _ if not self.runs:
                pass
            case "sub_agent":
                self._calls.get((*path, change["call_id"]), {})["kind"] = "agent"
                self.apply(change["change"], time, (*path, change["call_id"]))
            case "message":
                self._message(change["message"], time, path)
                self._idle_since[path] = time
            case "inner_call":
                self._names[*path, change["call"]["id"]] = change["call"]["name"]
            case "started":
                key = (*path, change["call_id"])
                self._calls[key] = self._span("tool", self._names.get(key, ""), time, key)
            case "ended" | "inner_result":
                self._end_call(change["result"], time, path)
            case "held" | "asked":
                call = change.get("approval") or change["question"]
                key = (*path, call["tool_call_id"])
                self._approvals[key] = self._span("hold", call["name"], time, key)
                self._approvals[key] |= {"id": call["id"], "reason": call["reason"]}
            case "decided" if span := self._approvals.pop((*path, change["call_id"]), None):
                noted = self._decisions.get(span["id"]) or _verdict(change["decision"])
                self._end(span, time, by=noted["by"], outcome=noted["outcome"])

    def _message(self, message: Json, time: int, path: tuple[str, ...]) -> None:
        run = self.runs[-1]
        if message["role"] == "toolResult":
            self._end_call(message, time, path)
        elif message["role"] == "assistant":
            span = self._span(
                "model", message["model"], self._idle_since.get(path, time), (*path, "")
            )
            has_failed = message["stop_reason"] in ("error", "aborted")
            self._end(span, time, usage=message["usage"], failed=has_failed)
            for block in message["content"]:
                if block["type"] == "toolCall":
                    self._names[*path, block["id"]] = block["name"]
                    self._calls.pop((*path, block["id"]), None)
        elif not (path or run["prompt"] or message.get("synthetic")):
            content = message["content"]
            text = content if isinstance(content, str) else content[0].get("text", "")
            run["prompt"] = text[:200]

    def _end_call(self, result: Json, time: int, path: tuple[str, ...]) -> None:
        key = (*path, result["tool_call_id"])
        for approval_key in [other for other in self._approvals if other[: len(key)] == key]:
            self._end(self._approvals.pop(approval_key), time, by=None, outcome="closed")
        if span := self._calls.get(key):
            self._end(span, span["end"] or time, failed=result["is_error"])
            span["kind"] = "handoff" if result.get("handoff") else span["kind"]

    def _span(self, kind: str, name: str, start: int, key: tuple[str, ...]) -> Json:
        depth = "/".join(key).count("/")
        span = {"kind": kind, "name": name, "start": start, "end": None, "depth": depth}
        self.runs[-1]["spans"].append(span)
        self.runs[-1]["end"] = max(self.runs[-1]["end"], start)
        return span

    def _end(self, span: Json, time: int, **fields: object) -> None:
        span |= {"end": time, **fields}
        self.runs[-1]["end"] = max(self.runs[-1]["end"], time)


def _verdict(decision: bool | str | Json) -> Json:
    """For a decision that was not taken through the server, as by an inline approver."""
    if not isinstance(decision, dict):
        return {"by": None, "outcome": "approved" if decision is True else "denied"}
    if "approve" in decision:
        return {"by": decision["approve"]["by"], "outcome": "approved"}
    return {"by": None, "outcome": "answered"}
