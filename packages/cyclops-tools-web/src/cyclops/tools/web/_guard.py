"""Where a request may go: the operator's host list, and public addresses only."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

import httpx

from cyclops.toolkit import ToolDefinitionError, ToolError, run_in_thread
from cyclops.tools.web._addresses import Address, is_public, unwrapped

MAX_URL_CHARS = 16_384
PrivateHosts = bool | Iterable[str | IPv4Network | IPv6Network]
_DEFAULT_PORTS = {"http": 80, "https": 443}


class SsrfBlockedError(ToolError):
    """The URL leads somewhere that the tool may not go. No connection was made there."""


class Origin(NamedTuple):
    """In a host list, a missing scheme or port stands for any."""

    scheme: str | None
    host: bytes
    port: int | None

    @classmethod
    def of(cls, url: httpx.URL) -> "Origin":
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
        return cls(url.scheme, url.raw_host.lower().removesuffix(b"."), port)

    def covers(self, other: "Origin") -> bool:
        return all(mine in (None, theirs) for mine, theirs in zip(self, other, strict=True))


class Guard:
    def __init__(
        self,
        allowed_hosts: Iterable[str] | None,
        allow_private_hosts: PrivateHosts,
        https_by_default: bool = False,
    ) -> None:
        self.hosts = None if allowed_hosts is None else _host_list(allowed_hosts)
        self._https_by_default = https_by_default
        self._origins = [_allowed_origin(entry) for entry in self.hosts or ()]
        self._networks = _networks(allow_private_hosts)

    def checked_url(self, text: str, base: httpx.URL | None = None) -> httpx.URL:
        """Parse a URL, or a redirect from `base`, and refuse what its text alone rules out."""
        try:
            url = base.join(text) if base else httpx.URL(text.strip())
            host = url.host
        except (httpx.InvalidURL, ValueError) as error:
            raise SsrfBlockedError(f"That URL is not valid: {error}") from None
        if url.scheme not in _DEFAULT_PORTS or not host:
            raise SsrfBlockedError("Give a whole URL that starts with https:// or http://.")
        if url.userinfo:
            raise SsrfBlockedError("A URL may not hold a user name or password. Leave them out.")
        if url.port is not None and not 0 < url.port < 65_536:
            raise SsrfBlockedError(f"That URL is not valid: there is no port {url.port}.")
        origin = Origin.of(url)
        entries = [allowed for allowed in self._origins if allowed.covers(origin)]
        if self.hosts and not entries:
            raise SsrfBlockedError(
                f"{url.scheme}://{url.netloc.decode()} is not in allowed_hosts. "
                f"This tool may reach only: {', '.join(self.hosts)}."
            )
        if self._https_by_default and url.scheme == "http" and not any(e.scheme for e in entries):
            raise SsrfBlockedError(
                "This tool sends credentials, so use https://. Only the operator can allow plain "
                f"HTTP, by writing 'http://{url.netloc.decode()}' in allowed_hosts."
            )
        return url

    async def resolve(self, host: str, port: int) -> list[str]:
        """The host's addresses, provided that every one of them is allowed."""
        try:
            addresses = [ip_address(host)]
        except ValueError:
            addresses = await _look_up(host, port)
        for address in addresses:
            if not self._allows(address):
                raise SsrfBlockedError(
                    f"Refused: {host} is at {address}, which is not a public address. "
                    "Only the operator can open that range, with allow_private_hosts."
                )
        return [str(address) for address in addresses]

    def _allows(self, address: Address) -> bool:
        return is_public(address) or any(
            address in network or unwrapped(address) in network for network in self._networks
        )


async def _look_up(host: str, port: int) -> list[Address]:
    try:
        found = await run_in_thread(lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise SsrfBlockedError(f"{host} does not resolve ({error}). Check its spelling.") from None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


def _host_list(hosts: Iterable[str]) -> list[str]:
    entries = [] if isinstance(hosts, str) else list(hosts)
    if not entries or not all(isinstance(entry, str) for entry in entries):
        raise ToolDefinitionError(
            "allowed_hosts must be a list of one or more hosts, such as ['api.example.com']."
        )
    return [entry.strip() for entry in entries]


def _allowed_origin(entry: str) -> Origin:
    bare_ipv6 = entry.count(":") > 1 and "[" not in entry and "/" not in entry
    text = f"[{entry}]" if bare_ipv6 else entry
    try:
        url = httpx.URL(text if "://" in text else f"any://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if (
        url.scheme not in ("any", *_DEFAULT_PORTS)
        or not url.raw_host
        or url.raw_host.startswith(b".")
        or any(mark in text for mark in "*, @")
        or url.raw_path != b"/"
    ):
        raise ToolDefinitionError(
            f"{entry!r} cannot go in allowed_hosts. Hosts match exactly, with no wildcard or path: "
            "write 'example.com', 'example.com:8443' or 'https://example.com'."
        )
    origin = Origin.of(url)
    return origin._replace(scheme=None) if url.scheme == "any" else origin


def _networks(allowed: PrivateHosts) -> list[IPv4Network | IPv6Network]:
    if isinstance(allowed, bool):
        allowed = ["0.0.0.0/0", "::/0"] if allowed else []
    expected = "allow_private_hosts must be True, False or a list of networks, as ['10.0.0.0/8']"
    if isinstance(allowed, str | IPv4Network | IPv6Network):
        raise ToolDefinitionError(f"{expected}, not {allowed!r}.")
    try:
        return [ip_network(str(network).strip()) for network in allowed]
    except (TypeError, ValueError) as error:
        raise ToolDefinitionError(f"{expected}: {error}.") from None
