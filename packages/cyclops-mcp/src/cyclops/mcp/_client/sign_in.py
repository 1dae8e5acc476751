"""Signing in to the servers of a configuration file, with the SDK's OAuth client."""

import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal

import httpx2
import platformdirs
from mcp.client import oauth
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cyclops.mcp._client.http_client import new_http_client
from cyclops.toolkit import ToolDefinitionError

_USER = "local"


class OAuthEntry(BaseModel):
    """The `oauth` key of a server's entry. Other hosts put keys of their own there."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)

    issuer: str = ""
    client_id: str = ""
    client_secret: str = Field("", repr=False)
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    scopes: list[str] | str | None = None
    redirect_uri: str = ""

    def settings(self) -> oauth.ServerSettings:
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        is_service = self.grant == "client_credentials"
        if is_service and not (self.issuer and self.client_id and self.client_secret):
            raise ToolDefinitionError('That grant needs "issuer", "clientId" and "clientSecret".')
        client = None
        if self.issuer and self.client_id:
            client = oauth.RegisteredClient(
                issuer=self.issuer,
                client_id=self.client_id,
                client_secret=self.client_secret or None,
            )
        try:
            return oauth.ServerSettings(
                client=client,
                issuer=self.issuer or None,
                grant=oauth.client_credentials if is_service else None,
                scopes=(scopes or []) if is_service else scopes,
                redirect_uri=self.redirect_uri or None,
                allow_fixed_redirect_uri=bool(self.redirect_uri),
            )
        except ValueError as error:
            raise ToolDefinitionError(f"oauth: {error}.") from None


class SavedLogin(httpx2.Auth):
    """Sends the tokens that `log_in` saved, and refreshes them. It never opens a browser."""

    def __init__(self, url: str, entry: OAuthEntry, name: str, file: str | None) -> None:
        self._url, self._entry, self._settings = url, entry, entry.settings()
        self._arguments = [name, "--mcp", file] if file else ["URL"]
        self._folder = logins_folder()
        self._auth = self._user_auth(None)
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

    def _user_auth(self, handler: oauth.AuthorizationHandler | None) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "Cyclops",
            store=oauth.FileOAuthStore(self._folder, encryption_key=None)
            if self.needs_a_person
            else oauth.InMemoryOAuthStore(),
            authorization_handler=handler,
            server_settings={self._url: self._settings},
            http_client_factory=new_http_client,
        )
        return app.auth(self._url, user_id=_USER)


def logins_folder() -> Path:
    return platformdirs.user_data_path("cyclops", appauthor=False) / "mcp-logins"
