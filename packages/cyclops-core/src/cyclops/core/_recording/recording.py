"""The public class. What it needs is imported on first use, since the config imports this."""

import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from cyclops.core._data.errors import ConfigurationError

if TYPE_CHECKING:
    from cyclops.core._recording.tape import Tape


class Recording:
    """Give it as `recording=`. It saves the model's replies to `path`, and later replays them.

    `"auto"` records if the file is missing. `ignore` has regular expressions for text that may
    differ. The file is written after each run or, in a `with` block, once that ends without error.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        mode: Literal["auto", "record", "replay"] = "auto",
        ignore: Iterable[str | re.Pattern[str]] = (),
    ) -> None:
        if mode not in ("auto", "record", "replay"):
            raise ConfigurationError(f'mode must be "auto", "record" or "replay", not {mode!r}.')
        self._path, self._mode = Path(path).expanduser().absolute(), mode
        patterns = [ignore] if isinstance(ignore, str | re.Pattern) else ignore
        try:
            self._ignore = [re.compile(pattern) for pattern in patterns]
        except (re.error, TypeError) as error:
            raise ConfigurationError(f"ignore takes regular expressions: {error}.") from None
        self._how_to_record = 'To record again, delete the file or pass mode="record".'
        self._saves_each_run = True
        self._lock = threading.Lock()
        self._tape: Tape | None = None

    def __enter__(self) -> Self:
        self._saves_each_run = False
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._saves_each_run = True
        if self._tape is not None:
            (self._tape.save if kind is None else self._tape.discard)()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Copies of a config share the file, and so must share its state.

    def __repr__(self) -> str:
        return f"Recording({str(self._path)!r}, {self._mode!r})"

    def _open(self) -> "Tape":
        from cyclops.core._recording.tape import Tape

        with self._lock:
            if self._tape is None:
                replays = self._mode == "replay" or (self._mode == "auto" and self._path.exists())
                self._tape = Tape(self._path, replays, self._ignore, self._how_to_record)
            return self._tape
