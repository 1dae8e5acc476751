"""The one logger. Unless the program configures logging, Python prints its warnings on stderr."""

import logging
import traceback

from cyclops.toolkit._credentials import mask_credentials


def _mask_traceback(record: logging.LogRecord) -> bool:
    """Replace a record's exception by its masked text, because it may quote a credential."""
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_text = mask_credentials("".join(traceback.format_exception(error)).rstrip())
        record.exc_info = None
    return True


log = logging.getLogger("cyclops")
log.addFilter(_mask_traceback)
