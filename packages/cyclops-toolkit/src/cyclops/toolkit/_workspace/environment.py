"""The variables that a command inherits: those that find programs, and no credential."""

import os
import re
from collections.abc import Mapping

# An allowlist, because a secret can have any name.
_ALLOWED_NAMES = re.compile(
    r"\w*(PATH|HOME|ROOT|_DIR|_PREFIX|_PROXY)|LC_\w+|(C|CXX|CPP|LD|GO|RUST)FLAGS|CC|CXX"
    r"|LANG|LANGUAGE|TZ|USER|USERNAME|LOGNAME|SHELL|TMPDIR|TEMP|TMP|CI"
    r"|VIRTUAL_ENV|PYENV_VERSION|RUSTUP_TOOLCHAIN|GOCACHE|GOMODCACHE|SSL_CERT_FILE"
    r"|PATHEXT|COMSPEC|WINDIR|SYSTEMDRIVE|USERPROFILE|(LOCAL)?APPDATA|PROGRAM(DATA|FILES.*)",
    re.IGNORECASE,
)
_SECRET_NAMES = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|^GIT_", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(://|^[^/@:]+:)[^/@]*@")
# Python trusts a cached module whose source has the same size and second, as after a quick edit.
_FIXED_VARIABLES = {"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}


def check_environment(given: Mapping[str, str]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if _ALLOWED_NAMES.fullmatch(name)
        and not _SECRET_NAMES.search(name)
        and not _URL_CREDENTIALS.search(value)
    }
    return {**inherited, **_FIXED_VARIABLES, **given}
