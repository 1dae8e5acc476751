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


def start(dukpy_folder: str, heap_bytes: str, syscall_filter: str) -> Callable[[Any], object]:
    sys.path.append(dukpy_folder)
    engine = import_module("_dukpy")
    limit_heap = _heap_limiter(str(engine.__file__), int(heap_bytes))
    harness = Path(__file__).with_name("_harness.js").read_bytes()
    if sys.platform != "win32":
        os.environ["TZ"] = "UTC0"
        time.tzset()
    if syscall_filter:
        try:
            import_module("_syscall_filter").install()
        except OSError as error:
            raise OSError(
                f"The syscall filter could not be set: {error}. "
                "sandboxed_js_tool(syscall_filter=False) runs without it."
            ) from None

    def evaluate(request: Any) -> object:
        host = SimpleNamespace(_ctx=engine.create_context())
        limit_heap(host._ctx)
        try:
            variables = json.dumps(request).encode()
            outcome = json.loads(engine.eval_string(host, harness, variables, False, "<harness>"))
        except engine.JSRuntimeError as error:  # From a promise, or the harness had no memory left.
            outcome = {"error": str(error).partition("\n")[0][:1000]}
        except UnicodeDecodeError:
            outcome = {"error": "A promise was rejected with text that is not valid Unicode."}
        # QuickJS throws null when it has too little memory left to build an error object.
        if outcome.get("error", "").endswith("InternalError: out of memory") or (
            outcome.get("error") == "null"
        ):
            raise MemoryError
        return outcome

    return evaluate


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
