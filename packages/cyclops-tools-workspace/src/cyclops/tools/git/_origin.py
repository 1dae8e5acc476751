"""Where a repository's origin is, as GitHub would name it."""

import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from cyclops.tools.git._config import REPOSITORY, PublishConfig
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Repository

_URL = re.compile(r"(https?|ssh|git)://(?:[^/]*@)?(([^/:]+|\[[^\]]+\])(?::\d+)?)/(.+)", re.I)
_SCP = re.compile(r"(?:[^/@]+@)?([^/:]{2,}):/?([^/].*)")


class Remote(NamedTuple):
    host: str
    site: str
    """The address of its web pages, with no login."""
    path: str


class Origin(NamedTuple):
    remote: Remote | None
    """None for a folder."""
    repository: str | None
    """`owner/name`, if it is on the configured GitHub."""

    def new_pull_request_url(self, branch: str) -> str | None:
        if self.remote is None or not (self.repository or self.remote.host == "github.com"):
            return None
        return f"{self.remote.site}/{self.remote.path}/pull/new/{quote(branch)}"


async def origin_of(source: Repository, config: PublishConfig) -> Origin:
    pushed_to = await source.try_git("remote", "get-url", "--push", "origin")
    if pushed_to is None:
        raise DeliveryError(f"{source.root} has no remote named origin. Add one with git remote.")
    # `insteadOf` and `pushurl` can lead to GitHub, or from it to a mirror.
    configured = await source.try_git("config", "remote.origin.url") or ""
    remotes = [remote for url in (pushed_to, configured) if (remote := _parse(url))]
    for remote in remotes:
        if remote.host in _hosts_of(config) and REPOSITORY.fullmatch(remote.path):
            return Origin(remote, config.repository or remote.path)
    return Origin(next(iter(remotes), None), config.repository)


def may_get_token(remote: Remote, config: PublishConfig) -> bool:
    """Whether the remote is the configured GitHub, over HTTPS or at the API's own address."""
    is_api = f"{config.api_url}/".startswith(f"{remote.site}/")
    return is_api or (remote.host in _hosts_of(config) and remote.site == f"https://{remote.host}")


def _hosts_of(config: PublishConfig) -> set[str]:
    api = urlsplit(config.api_url)
    host = api.hostname or ""
    if host.startswith("api.") or api.path.rstrip("/").endswith("/api/v3"):
        return {host, host.removeprefix("api.")}
    # The API's address is neither GitHub's nor an Enterprise server's, so it is a proxy.
    return {host, "github.com"}


def _parse(url: str) -> Remote | None:
    if found := _URL.fullmatch(url):
        scheme, address, host, path = found.groups()
    elif found := _SCP.fullmatch(url):
        scheme, address, host, path = "ssh", "", found[1], found[2]
    else:
        return None
    host = re.sub(r"^(ssh|www)\.(?=github\.com$)", "", host.lower().strip("[]"))
    site = f"{scheme}://{address}" if scheme.lower().startswith("http") else f"https://{host}"
    return Remote(host, site.lower(), path.partition("?")[0].strip("/").removesuffix(".git"))
