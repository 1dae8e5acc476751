"""A recording's file, and its model calls in memory.

After a line with the version, each line is a numbered part of a request, a model's context window,
or a call. A call names its request's parts, as in "1-4,9", so that no message is written twice.
"""

import json
import os
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cyclops.core._data.errors import ConfigurationError, ReplayMismatch
from cyclops.core._data.messages import Json
from cyclops.core._models.adapters.common.failures import keys_in_env
from cyclops.core._recording.difference import first_difference
from cyclops.core._recording.outcome import Outcome
from cyclops.core._recording.parts import message_part
from cyclops.toolkit import CyclopsError, redact
from cyclops.toolkit._addons import flush_to_disk

_VERSION, _VERSION_KEY = 1, "cyclops_recording"
_MAX_BYTES = 512 * 2**20
_SHORTEST_KEY = 12  # A shorter placeholder, such as "test", may be an ordinary word.
# The id and the time that memory gives a fact when it is remembered.
_NEW_ON_EVERY_RUN = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:]{8}\.\d{6}Z"
)
_dumps = json.JSONEncoder(ensure_ascii=False).encode


class Tape:
    """Shared by the runs of one `Recording`, on any thread."""

    def __init__(
        self, path: Path, replays: bool, ignore: Sequence[re.Pattern[str]], how_to_record: str
    ) -> None:
        self.replays, self._path, self._how_to_record = replays, path, how_to_record
        self._ignore = ignore if replays else ()
        self._lock = threading.RLock()
        self._keys: dict[str, str] = {}
        self.hide(keys_in_env())
        self._parts: list[Json] = [{}]  # Numbers start at 1.
        self._numbers: dict[str, int] = {}
        self._outcomes: dict[str, deque[Outcome]] = defaultdict(deque)
        self.windows: dict[str, int] = {}
        self._lines = [_dumps({_VERSION_KEY: _VERSION})]
        self._saved_lines, self._is_discarded = 1, False
        self._former: bytes | None = None
        if replays:
            self._load()

    def hide(self, keys: Iterable[str | None]) -> None:
        new = {key: "[key]" for key in keys if key and len(key) >= _SHORTEST_KEY}
        self._keys = self._keys | new

    def number_of(self, part: Json, is_in_file: bool = False) -> int:
        text = redact(_dumps(part), self._keys)
        if self.replays and "result" in part and '"valid_from' in text:
            text = _NEW_ON_EVERY_RUN.sub("[ignored]", text)
        if self._ignore:
            text = _dumps(self._masked(json.loads(text)))
        with self._lock:
            if (number := self._numbers.get(text)) is None:
                number = self._numbers[text] = len(self._parts)
                self._parts.append(json.loads(text) if self.replays else {})
                if not (self.replays or is_in_file):
                    self._lines.append(f'{{"part": {number}, {text[1:]}')
            return number

    def add_call(self, request: Sequence[int], outcome: Outcome) -> None:
        with self._lock:
            # The reply will be a part of the next request. This line stands for that part too.
            part = {"part": self.number_of(message_part(outcome.reply), is_in_file=True)}
            line = _dumps(part | {"request": _as_ranges(request)} | outcome.to_json())
            self._lines.append(redact(line, self._keys))

    def add_window(self, model: str, tokens: int) -> None:
        with self._lock:
            if self.windows.get(model) != tokens:
                self.windows[model] = tokens
                self._lines.append(_dumps({"context_window": tokens, "model": model}))

    def take(self, request: Sequence[int]) -> Outcome:
        """Equal requests get their replies once each, in the recorded order."""
        with self._lock:
            if waiting := self._outcomes.get(ranges := _as_ranges(request)):
                return waiting.popleft()
            if ranges in self._outcomes:
                raise self.mismatch("This request was made more often than in the recorded run.")
            raise self.mismatch(self._difference_from_nearest(request))

    def mismatch(self, what: str) -> ReplayMismatch:
        return ReplayMismatch(f"The run differs from {self._path}. {what}\n{self._how_to_record}")

    def save(self) -> None:
        with self._lock:
            if self.replays or self._is_discarded or len(self._lines) == self._saved_lines:
                return
            try:
                if self._saved_lines == 1 and self._path.exists():
                    self._former = self._path.read_bytes()
                # The count reveals a file that was cut short.
                ending = _dumps({"lines": len(self._lines) + 1})
                self._write("\n".join([*self._lines, ending, ""]).encode(errors="backslashreplace"))
            except OSError as error:
                raise CyclopsError(f"Cannot write {self._path}: {error.strerror}.") from None
            self._saved_lines = len(self._lines)

    def discard(self) -> None:
        """Put back what was there before, and write no more."""
        with self._lock:
            if self._saved_lines > 1 and not self._is_discarded:
                if self._former is None:
                    self._path.unlink(missing_ok=True)
                else:
                    self._write(self._former)
            self._is_discarded = True

    def _write(self, data: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f".{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                file.write(data)
                flush_to_disk(file)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    def _load(self) -> None:
        try:
            with self._path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise self._unusable(f"cannot be read: {error.strerror}") from None
        if len(data) > _MAX_BYTES:
            raise self._unusable("is over the limit of 512 MiB")
        lines = [(at, line) for at, line in enumerate(data.splitlines(), 1) if line.strip()]
        # Maps the file's part numbers to ours, since `ignore` can merge parts.
        numbers: dict[int, int] = {}
        at, is_renumbered = 1, False
        try:
            if json.loads(lines[0][1])[_VERSION_KEY] > _VERSION:
                raise CyclopsError(f"A newer Cyclops wrote {self._path}. Upgrade to replay it.")
            for at, line in lines[1:-1]:  # noqa: B007 (the error names it)
                entry = json.loads(line)
                if "context_window" in entry:
                    self.windows[entry["model"]] = int(entry["context_window"])
                    continue
                number = entry.pop("part")
                if (request := entry.pop("request", None)) is not None:
                    if not all(int(number) in numbers for number in re.split("[,-]", request)):
                        raise ValueError("it names a part that is not there")
                    if is_renumbered:
                        request = _as_ranges([numbers[number] for number in _from_ranges(request)])
                    self._outcomes[request].append(outcome := Outcome.from_json(entry))
                    entry = message_part(outcome.reply)
                numbers[number] = self.number_of(entry)
                is_renumbered |= numbers[number] != number
            at = lines[-1][0]
            if json.loads(lines[-1][1]).get("lines") != len(lines):
                raise ValueError("lines are missing or were added")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reason = str(error).partition("\n")[0] if isinstance(error, ValueError) else ""
            problem = f"is damaged at line {at}: {reason or 'it is not a line of a recording'}"
            raise self._unusable(problem) from None

    def _unusable(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"The recording {self._path} {problem}. {self._how_to_record}")

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            for pattern in self._ignore:
                value = pattern.sub("[ignored]", value)
        elif isinstance(value, list):
            return list(map(self._masked, value))
        elif isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        return value

    def _difference_from_nearest(self, request: Sequence[int]) -> str:
        unused = [_from_ranges(ranges) for ranges, left in self._outcomes.items() if left]
        if not unused:
            return "It makes a request after all the recorded ones have been answered."
        wanted = set(request)
        nearest = min(unused, key=lambda each: len(wanted.symmetric_difference(each)))
        return first_difference(
            *([self._parts[n] for n in numbers] for numbers in (nearest, request))
        )


def _as_ranges(numbers: Sequence[int]) -> str:
    spans, first = [], numbers[0]
    for previous, number in zip(numbers, [*numbers[1:], 0], strict=True):
        if number != previous + 1:
            spans.append(f"{first}-{previous}" if first != previous else str(first))
            first = number
    return ",".join(spans)


def _from_ranges(text: str) -> list[int]:
    spans = [span.split("-") for span in text.split(",")]
    return [number for ends in spans for number in range(int(ends[0]), int(ends[-1]) + 1)]
