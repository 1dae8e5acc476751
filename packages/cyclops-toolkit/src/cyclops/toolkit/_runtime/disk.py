"""Making what was written outlive a power cut."""

import contextlib
import os
import sys
from typing import IO

if sys.platform == "darwin":
    import fcntl


def flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # There, fsync stops at the drive's own cache.
        with contextlib.suppress(OSError):  # Network file systems do not offer it.
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
