"""Reads safetensors files. Their own library needs torch for BF16, which numpy lacks."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

_NUMPY_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


@dataclass(frozen=True)
class Tensor:
    """Where a tensor is in its file. Its values are read only when asked for."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def split(self, rows: int) -> Iterator[Self]:
        """Consecutive parts of that many rows. The last may have fewer."""
        row_bytes = math.prod(self.shape[1:]) * np.dtype(_NUMPY_TYPES[self.dtype]).itemsize
        for first in range(0, self.shape[0], rows):
            shape = (min(rows, self.shape[0] - first), *self.shape[1:])
            yield replace(self, offset=self.offset + first * row_bytes, shape=shape)

    def read(self) -> NDArray[np.float32]:
        values = np.fromfile(self.path, _NUMPY_TYPES[self.dtype], self.size, offset=self.offset)
        if values.size < self.size:
            raise ValueError(f"{self.path} is cut short")
        if self.dtype == "BF16":  # The upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(self.shape)


def list_tensors(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        if header_bytes > _MAX_HEADER_BYTES:
            raise ValueError(f"{path} is not a safetensors file")
        header = json.loads(file.read(header_bytes))
    header.pop("__metadata__", None)
    start = 8 + header_bytes
    return {
        name: Tensor(path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in header.items()
    }
