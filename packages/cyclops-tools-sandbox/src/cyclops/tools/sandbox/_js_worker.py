"""Runs in the worker process: a bare QuickJS context for each request.

Only dukpy's extension is loaded. Its Python layer is what offers scripts files and the environment.
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any


class Engine:
    """Loads QuickJS, and then stops this process from opening any more files."""

    def __init__(
        self, harness: str, dukpy_folder: str, heap_bytes: str, syscall_filter: str
    ) -> None:
        sys.path.append(dukpy_folder)
        self._dukpy = import_module("_dukpy")
        self.ScriptError = self._dukpy.JSRuntimeError
        self._limit_heap = _heap_limiter(str(self._dukpy.__file__), int(heap_bytes))
        parts = [Path(__file__).with_name(name).read_bytes() for name in ("_common.js", harness)]
        self.harness = b'"use strict"; {\n%b%b}' % tuple(parts)  # The block hides their names.
        if sys.platform != "win32":
            os.environ["TZ"] = "UTC0"
            time.tzset()
        if syscall_filter:
            try:
                import_module("_syscall_filter").install()
            except OSError as error:
                raise OSError(
                    f"The syscall filter could not be set: {error}. "
                    "With syscall_filter=False the tool runs without it."
                ) from None

    def new_context(self) -> object:
        host = SimpleNamespace(_ctx=self._dukpy.create_context())
        self._limit_heap(host._ctx)
        return host

    def evaluate(self, context: object, source: bytes, variables: object) -> Any:
        given = json.dumps(variables).encode()
        return json.loads(
            self._dukpy.eval_string(context, source, given, False, "<harness>") or b"null"
        )


def start(*settings: str) -> Callable[[Any], object]:
    engine = Engine("_harness.js", *settings)

    def evaluate(request: Any) -> object:
        try:
            outcome = engine.evaluate(engine.new_context(), engine.harness, request)
        except engine.ScriptError as error:  # From a promise, or the harness had no memory left.
            outcome = {"error": str(error).partition("\n")[0][:1000]}
        except UnicodeDecodeError:
            outcome = {"error": "A promise was rejected with text that is not valid Unicode."}
        raise_if_out_of_memory(outcome.get("error", ""))
        return outcome

    return evaluate


def raise_if_out_of_memory(error: str) -> None:
    # QuickJS throws null when it has too little memory left to build an error object.
    if error.endswith("InternalError: out of memory") or error == "null":
        raise MemoryError


def _heap_limiter(extension: str, heap_bytes: int) -> Callable[[object], None]:
    """dukpy has no setting for its 128 MiB heap, so this calls QuickJS's own."""
    set_limit = getattr(ctypes.CDLL(extension), "JS_SetMemoryLimit", None)
    if set_limit is None:  # A build that does not export it.
        return lambda context: None
    set_limit.argtypes, set_limit.restype = [ctypes.c_void_p, ctypes.c_size_t], None
    name_of, fields_of = ctypes.pythonapi.PyCapsule_GetName, ctypes.pythonapi.PyCapsule_GetPointer
    name_of.argtypes, name_of.restype = [ctypes.py_object], ctypes.c_char_p
    fields_of.argtypes = [ctypes.py_object, ctypes.c_char_p]
    fields_of.restype = ctypes.POINTER(ctypes.c_void_p)

    def limit(context: object) -> None:
        runtime = fields_of(context, name_of(context))[0]
        set_limit(runtime, heap_bytes)

    return limit
