"""The worker's entry point. A request names a function and its arguments."""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def start(search_path: str) -> Callable[[Any], object]:
    sys.path += json.loads(search_path)  # A worker starts without the installed packages.

    def handle(request: Any) -> object:
        module, function, arguments = request
        return getattr(import_module(module), function)(*arguments)

    return handle
