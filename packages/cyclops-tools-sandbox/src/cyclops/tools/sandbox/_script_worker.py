"""Runs in the worker process: one script of `run_code`, whose context lasts from step to step."""

import signal
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

_STEP = b"__step(dukpy)"


def start(*settings: str) -> Callable[[Any], object]:
    js = import_module("_js_worker")
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    engine, context = js.Engine("_script_harness.js", *settings), None

    def take_step(step: Any) -> Any:
        try:
            return engine.evaluate(context, _STEP, step)
        except (engine.ScriptError, UnicodeDecodeError) as error:
            # A promise was rejected with no handler yet. The script may await it in a later step.
            unhandled = str(error).partition("\n")[0][:1000]
        js.raise_if_out_of_memory(unhandled)
        return engine.evaluate(context, _STEP, {}) | {"unhandled": unhandled}

    def handle(request: Any) -> object:
        nonlocal context
        if "script" in request:
            context = None  # The old context is freed first, since two might not fit.
            context = engine.new_context()
            engine.evaluate(context, engine.harness, request["script"])
        if context is None:  # The process that had the script ended while it was idle.
            return None
        began = time.process_time()
        _die_after_cpu(request["cpu_seconds"])
        outcome = take_step(request["step"])
        _die_after_cpu(0)
        js.raise_if_out_of_memory(outcome.get("error", ""))
        return outcome | {"cpu_seconds": time.process_time() - began}

    return handle


def _die_after_cpu(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
