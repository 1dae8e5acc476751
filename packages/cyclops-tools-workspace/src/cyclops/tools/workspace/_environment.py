"""The variables that a check inherits: those that find programs, and no credential."""

import os
import re
from collections.abc import Mapping

# A list of what may pass, because a secret can have any name.
_NEEDED = re.compile(
    r"\w*(PATH|HOME|ROOT|_DIR|_PREFIX|_PROXY)|LC_\w+|(C|CXX|CPP|LD|GO|RUST)FLAGS|CC|CXX"
    r"|LANG|LANGUAGE|TZ|USER|USERNAME|LOGNAME|SHELL|TMPDIR|TEMP|TMP|CI"
    r"|VIRTUAL_ENV|PYENV_VERSION|RUSTUP_TOOLCHAIN|GOCACHE|GOMODCACHE|SSL_CERT_FILE"
    r"|PATHEXT|COMSPEC|WINDIR|SYSTEMDRIVE|USERPROFILE|(LOCAL)?APPDATA|PROGRAM(DATA|FILES.*)",
    re.IGNORECASE,
)
_UNWANTED = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|^GIT_", re.IGNORECASE)
_LOGIN = re.compile(r"(://|^[^/@:]+:)[^/@]*@")
# Python trusts a cached module whose source has the same size and second, as after a quick edit.
_SET = {"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}


def check_environment(given: Mapping[str, str]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if _NEEDED.fullmatch(name) and not _UNWANTED.search(name) and not _LOGIN.search(value)
    }
    return {**inherited, **_SET, **given}
