"""Who commits, and how GitHub is reached."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cyclops.tools.git._errors import DeliveryError

_GITHUB_API = "https://api.github.com"
_PLAIN_URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?")
REPOSITORY = re.compile(r"\w[\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)


class Identity(NamedTuple):
    """The author and committer of a commit."""

    name: str
    email: str


DEFAULT_IDENTITY = Identity("Cyclops", "cyclops@cyclops.invalid")


@dataclass(frozen=True, kw_only=True)
class PublishConfig:
    """`repository`, as `owner/name`, is needed only where origin's URL does not show it."""

    token: str | None = field(default=None, repr=False)
    identity: Identity | None = None
    api_url: str = _GITHUB_API
    repository: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "token", (self.token or "").strip() or None)
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise DeliveryError("The GitHub token holds a space or an odd character. Copy it anew.")
        if not _PLAIN_URL.fullmatch(self.api_url):
            raise DeliveryError(
                "GitHub's API needs a URL with no login or query, such as https://HOST/api/v3."
            )
        if self.repository is not None and not REPOSITORY.fullmatch(self.repository):
            raise DeliveryError("repository takes the form owner/name.")


def publish_config_from_env(env: Mapping[str, str] | None = None) -> PublishConfig:
    """From GH_TOKEN or GITHUB_TOKEN, GITHUB_API_URL, GIT_AUTHOR_NAME and GIT_AUTHOR_EMAIL."""

    def value(name: str) -> str:
        return (os.environ if env is None else env).get(name, "").strip()

    identity = Identity(value("GIT_AUTHOR_NAME"), value("GIT_AUTHOR_EMAIL"))
    return PublishConfig(
        token=value("GH_TOKEN") or value("GITHUB_TOKEN"),
        identity=identity if all(identity) else None,
        api_url=value("GITHUB_API_URL") or _GITHUB_API,
    )
