"""Masking the credentials in text that Cyclops did not write, such as a library's exception."""

import os
import re

from cyclops.toolkit._redaction import redact

_MASK = "***"
_SHORTEST_SECRET = 8  # A shorter value, such as "true", would be masked wherever it occurs.
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|CREDENTIALS?)$", re.I)
_SECRET_NAME = (
    r"password|passwd|passphrase|pwd|secret|secret[_-]?key|(?:api|access|account|private)[_-]?key"
    r"|(?:access|refresh|auth|api|id|session|security|bot)[_-]?token|authorization|cookie"
)
_VALUE = r"""(?:b?"[^"\n]*"|b?'[^'\n]*'|(?:(?:bearer|basic|token) )?[^\s&;,"')}]+)"""
# In each pattern, the first group is kept and the rest is masked. They are compiled on first use.
_PATTERNS = (
    r"(://[^\s:/@]{0,200}:)\S{1,300}(?=@)",
    r"(://)[^\s:/@]{16,300}(?=@)",
    rf"""(?i)((?:{_SECRET_NAME})["']?(?: ?= ?|: ?)){_VALUE}""",
    rf"""(?i)(token["']: ?|token=|[?&](?:key|code|sig|[\w-]{{0,20}}signature)=){_VALUE}""",
    r"\b(Bearer )[\w.~+/=-]{12,}",
    r"()\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|gsk_)[\w-]{16,}",
    r"()\b(?:A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35})",
    r"()(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*",
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
)


def mask_credentials(text: str) -> str:
    """Mask what has the form of a credential, and the values of this process's secret variables."""
    secrets = {
        value: _MASK
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name)
    }
    text = redact(text, secrets)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{_MASK}", text)
    return text
