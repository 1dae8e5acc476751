"""Signing in to the servers of a configuration file, with the SDK's OAuth client."""

import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import httpx2
import platformdirs
from mcp.client import oauth

from cyclops.mcp._client.http_client import new_http_client
from cyclops.mcp._client.oauth_entry import OAuthEntry
from cyclops.toolkit import ToolDefinitionError

_USER = "local"


class SavedLogin(httpx2.Auth):
    """Sends the tokens that `log_in` saved, and refreshes them. It never opens a browser."""

    def __init__(
        self, url: str, headers: Mapping[str, str], entry: OAuthEntry, name: str, file: str | None
    ) -> None:
        self._url, self._entry, self._settings = url, entry, entry.settings()
        self._headers = headers
        self._arguments = [name, "--mcp", file] if file else ["URL"]
        self._folder = logins_folder()
        try:
            self._auth = self._user_auth(None)
        except ValueError as error:
            raise ToolDefinitionError(f"oauth: {error}.") from None
        self._is_in_use: bool | None = None

    @property
    def needs_a_person(self) -> bool:
        return self._settings.grant is None

    def command(self, scopes: Sequence[str] = ()) -> str:
        more = [word for scope in scopes for word in ("--scope", scope)]
        return shlex.join(["cyclops", "mcp", "login", *self._arguments, *more])

    async def has_tokens(self) -> bool:
        # Looking into the store would create it, which a program that never signs in must not do.
        return self._folder.exists() and await self._auth.get_tokens() is not None

    async def log_in(
        self, open_url: Callable[[str], Awaitable[object]], scopes: Sequence[str] = ()
    ) -> None:
        if self._entry.client_id and not self._entry.issuer:
            issuer = (await self._auth.discover()).authorization_server.issuer
            raise ToolDefinitionError(
                f'"clientId" needs an "issuer" beside it. The server names {issuer}: '
                "add that, if it is where the client is registered."
            )
        wanted = oauth.Challenge(
            server_url=self._url, params={"error": "insufficient_scope", "scope": " ".join(scopes)}
        )

        async def in_browser(auth: oauth.UserAuth, challenge: object) -> None:
            await oauth.authorize_in_browser(auth, wanted if scopes else None, open_url=open_url)

        await self._user_auth(in_browser).authorize()

    async def log_out(self) -> bool:
        """Delete the tokens. Says whether their issuer has revoked them too."""
        return await self._auth.delete_tokens()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._is_in_use is None:
            self._is_in_use = not self.needs_a_person or await self.has_tokens()
        if not self._is_in_use:
            response = yield request
            # The user may have signed in since, in another terminal.
            if response.status_code != 401 or not await self.has_tokens():
                return
            self._is_in_use = True
        flow = self._auth.async_auth_flow(request)
        try:
            request = await anext(flow)
            while True:
                request = await flow.asend((yield request))
        except StopAsyncIteration:
            pass
        finally:
            await flow.aclose()

    async def _add_headers(self, request: httpx2.Request) -> None:
        """Add the configured headers, which discovery may need, for the server's host only."""
        own = httpx2.URL(self._url)
        if (request.url.scheme, request.url.netloc) == (own.scheme, own.netloc):
            for name, value in self._headers.items():
                request.headers.setdefault(name, value.strip())

    def _user_auth(self, handler: oauth.AuthorizationHandler | None) -> oauth.UserAuth:
        entry = self._entry
        signs_as_app = entry.private_key and entry.client_metadata_url
        app = oauth.OAuthApp(
            entry.client_name,
            client_metadata_url=entry.client_metadata_url,
            assertion_provider=entry.sign if signs_as_app else None,
            store=oauth.FileOAuthStore(self._folder, encryption_key=None)
            if self.needs_a_person
            else oauth.InMemoryOAuthStore(),
            authorization_handler=handler,
            server_settings={self._url: self._settings},
            http_client_factory=lambda: new_http_client(
                event_hooks={"request": [self._add_headers]}
            ),
        )
        return app.auth(self._url, user_id=_USER)


def logins_folder() -> Path:
    return platformdirs.user_data_path("cyclops", appauthor=False) / "mcp-logins"
