"""Importing aiohttp without reading the system's certificates until a connection needs them.

aiohttp makes two TLS contexts at import, and reads every certificate for each. That is half of its
import time, though an `https` address needs only one of them, and an `http` address neither.
"""

import contextlib
import ssl
import sys
import threading
from collections.abc import Iterator
from typing import Any

_USES = ("wrap_bio", "wrap_socket")


@contextlib.contextmanager
def loaded_on_first_use() -> Iterator[None]:
    """For the contexts that this thread makes inside the block. Until loaded, they trust nobody."""
    if "aiohttp" in sys.modules or "set_default_verify_paths" in vars(ssl.SSLContext):
        yield  # It is too late, or another library has replaced that method.
        return
    load, thread = ssl.SSLContext.set_default_verify_paths, threading.get_ident()

    def load_later(context: ssl.SSLContext) -> None:
        if threading.get_ident() != thread:
            load(context)
            return

        def first_use(name: str) -> Any:
            def use(*args: Any, **kwargs: Any) -> Any:
                load(context)
                for each in _USES:
                    vars(context).pop(each, None)
                return getattr(context, name)(*args, **kwargs)

            return use

        vars(context).update({name: first_use(name) for name in _USES})

    ssl.SSLContext.set_default_verify_paths = load_later  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        del ssl.SSLContext.set_default_verify_paths
