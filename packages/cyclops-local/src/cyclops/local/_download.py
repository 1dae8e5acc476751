"""Files from Hugging Face, through its usual cache, and the bar that shows long work."""

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils.tqdm import tqdm


class ProgressBar(tqdm):
    """Shown only on a terminal, and erased when done. HF_HUB_DISABLE_PROGRESS_BARS hides it."""

    def __init__(self, **options: Any) -> None:
        ours = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
        super().__init__(**options | ours)  # type: ignore[no-untyped-call]


def download(repo: str, file: str) -> Path:
    cached = try_to_load_from_cache(repo, file)
    if isinstance(cached, str):
        return Path(cached)
    _delete_abandoned_downloads(repo)

    class DownloadBar(ProgressBar):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"desc": f"Downloading {file}"})

    return Path(hf_hub_download(repo, file, tqdm_class=DownloadBar))


def require_free_space(folder: Path, byte_count: int) -> None:
    if shutil.disk_usage(folder).free < byte_count:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _delete_abandoned_downloads(repo: str) -> None:
    """Delete partial downloads, which the hub's client neither resumes nor removes."""
    cache, name = Path(constants.HF_HUB_CACHE), repo_folder_name(repo_id=repo, repo_type="model")
    for partial in (cache / name / "blobs").glob("*.incomplete"):
        # The client holds this lock for as long as it writes to the file.
        lock = cache / ".locks" / name / f"{partial.name.partition('.')[0]}.lock"
        with contextlib.suppress(Timeout), FileLock(lock, timeout=0):
            partial.unlink(missing_ok=True)
