"""All that the other Cyclops packages may use of the toolkit beyond its public names."""

# ruff: noqa: F401 (these are re-exports)
import importlib
from typing import TYPE_CHECKING

from cyclops.toolkit._approval import (
    Approver,
    CallDenied,
    Decision,
    is_approval,
    is_denial,
    join_reasons,
    new_approval,
    problem_with_decision,
    require_approved,
)
from cyclops.toolkit._arguments.parameters import (
    InvalidArguments,
    ModelParameters,
    SchemaParameters,
)
from cyclops.toolkit._catalog import find_tools, installed_groups
from cyclops.toolkit._context import CallInRun, new_idempotency_key
from cyclops.toolkit._credentials import mask_credentials
from cyclops.toolkit._data.content import MAX_RESULT_CHARS, Content, Details, blocks_in, to_result
from cyclops.toolkit._data.file import type_by_content
from cyclops.toolkit._data.plain_data import clean_text, to_json_text
from cyclops.toolkit._data.record import Record, optional_field
from cyclops.toolkit._errors import describe_error, describe_problems
from cyclops.toolkit._pack import patch_of_call, require_positive
from cyclops.toolkit._pause import InnerCallHeld, NeedsAnswer, ReplayDiverged, Resumed
from cyclops.toolkit._runtime.cancellation import (
    Interruptible,
    ThreadSafeEvent,
    ThreadSafeLock,
    call_soon,
)
from cyclops.toolkit._runtime.disk import flush_to_disk
from cyclops.toolkit._runtime.fork import PerProcess, WeakRegistry, process_key
from cyclops.toolkit._runtime.log import log
from cyclops.toolkit._runtime.loops import LoopThread, is_on_loop_thread, iterate_sync, run_sync
from cyclops.toolkit._runtime.threads import is_async
from cyclops.toolkit.tool import OUTCOME_UNKNOWN

# These modules would slow every start-up, so they are imported on first use.
if TYPE_CHECKING:
    from cyclops.toolkit._arguments.json_schema import adapter_for, schema_of, type_matching
    from cyclops.toolkit._conversion.converter import Converter
    from cyclops.toolkit._runtime.child_process import child_process, signal_group, wait_at_most
    from cyclops.toolkit._runtime.workers import (
        DeadlinePassed,
        OutOfMemory,
        ReplyTooLarge,
        WorkerDied,
        WorkerPool,
    )
else:

    def __getattr__(name: str) -> object:
        places = (
            "_arguments.json_schema",
            "_runtime.child_process",
            "_runtime.workers",
            "_conversion.converter",
        )
        for place in () if name.startswith("_") else places:
            if name in vars(module := importlib.import_module(f"cyclops.toolkit.{place}")):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
