"""The one logger. It stays silent until the program configures logging."""

import logging

log = logging.getLogger("cyclops")
log.addHandler(logging.NullHandler())
