"""The `oauth` key of a server's entry, as the settings of the SDK's OAuth client."""

import time
import uuid
from typing import Any, Literal
from urllib.parse import urlsplit

import httpx2
import jwt
from mcp.client import oauth
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from cyclops.mcp._client.http_client import new_http_client
from cyclops.toolkit import ToolDefinitionError

_ASSERTION_LIFE_S = 60
_EXCHANGE_TIMEOUT_S = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CAMEL_CASE = ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)
# These go to `oauth.ServerSettings` as they are.
_PASSED_ON = {
    *("resource", "client_registration", "token_timeout"),
    *("registration_params", "authorization_params", "token_params"),
    *("assume_pkce_support", "skip_issuer_metadata_validation", "allow_insecure_http"),
}


class TokenExchange(BaseModel):
    """The identity provider that turns a user's ID token into a grant for the server."""

    model_config = _CAMEL_CASE

    token_endpoint: str
    client_id: str
    client_secret: str = Field("", repr=False)
    id_token: str = Field(repr=False)

    async def grant_for(self, context: oauth.GrantContext) -> str:
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": self.id_token,
            "client_id": self.client_id,
            "client_secret": self.client_secret,
            "audience": context.issuer,
            "resource": context.resource,
            "scope": " ".join(context.scopes),
        }
        try:
            async with new_http_client(timeout=_EXCHANGE_TIMEOUT_S) as http:
                given = {name: value for name, value in form.items() if value}
                response = await http.post(self.token_endpoint, data=given)
            if response.is_success:
                return str(response.json()["access_token"])
            problem = f"HTTP {response.status_code}"
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            problem = type(error).__name__
        raise oauth.OAuthError(f"The identity provider gave no grant for the ID token ({problem})")


class OAuthEntry(BaseModel):
    """The `oauth` settings of an entry. Keys that other hosts put there are ignored."""

    model_config = _CAMEL_CASE

    issuer: str = ""
    client_id: str = ""
    client_secret: str = Field("", repr=False)
    private_key: str = Field("", repr=False)
    signing_algorithm: str = "RS256"
    token_endpoint_auth_method: str | None = None
    client_name: str = "Cyclops"
    client_metadata_url: str | None = None
    grant: Literal["authorization_code", "client_credentials", "jwt_bearer"] = "authorization_code"
    assertion: str = Field("", repr=False)
    token_exchange: TokenExchange | None = None
    scopes: list[str] | str | None = None
    redirect_uri: str = ""
    allow_fixed_redirect_uri: StrictBool | None = None
    resource: str | None = None
    client_registration: Literal["auto", "metadata_document", "dynamic"] | None = None
    registration_params: dict[str, Any] | None = Field(None, repr=False)
    authorization_params: dict[str, str | None] | None = None
    token_params: dict[str, str | None] | None = Field(None, repr=False)
    token_timeout: float | None = None
    assume_pkce_support: StrictBool | None = None
    skip_issuer_metadata_validation: StrictBool | None = None
    allow_insecure_http: StrictBool | None = None

    def settings(self) -> oauth.ServerSettings:
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        grant, client = self._grant(), None
        is_fixed = self.allow_fixed_redirect_uri
        given = {name: value for name in _PASSED_ON if (value := getattr(self, name)) is not None}
        try:
            if self.issuer and self.client_id:
                client = oauth.RegisteredClient(
                    issuer=self.issuer,
                    client_id=self.client_id,
                    client_secret=self.client_secret or None,
                    assertion_provider=self.sign if self.private_key else None,
                    token_endpoint_auth_method=self.token_endpoint_auth_method,
                )
            return oauth.ServerSettings(
                client=client,
                issuer=self.issuer or None,
                grant=grant,
                scopes=(scopes or []) if grant else scopes,
                redirect_uri=self.redirect_uri or None,
                allow_fixed_redirect_uri=bool(self.redirect_uri) if is_fixed is None else is_fixed,
                **given,
            )
        except ValueError as error:
            raise ToolDefinitionError(f"oauth: {error}.") from None

    async def sign(self, audience: str) -> str:
        """A client assertion, for `private_key_jwt`."""
        client, now = self.client_id or self.client_metadata_url, int(time.time())
        claims = {"iss": client, "sub": client, "aud": audience, "jti": uuid.uuid4().hex}
        times = {"iat": now, "exp": now + _ASSERTION_LIFE_S}
        try:
            return jwt.encode(claims | times, self.private_key, self.signing_algorithm)
        except (jwt.PyJWTError, NotImplementedError, ValueError, TypeError):
            problem = f'"privateKey" is not a key in PEM form for {self.signing_algorithm}'
            raise oauth.OAuthError(problem) from None

    def _grant(self) -> oauth.Grant | None:
        if self.grant == "authorization_code":
            return None
        if self.grant == "client_credentials":
            if not (self.issuer and self.client_id and (self.client_secret or self.private_key)):
                raise ToolDefinitionError(
                    'That grant needs "issuer", "clientId" and "clientSecret" or "privateKey".'
                )
            return oauth.client_credentials
        if not self.issuer or bool(self.assertion) == bool(self.token_exchange):
            raise ToolDefinitionError(
                'That grant needs "issuer", and "assertion" or "tokenExchange".'
            )
        if self.token_exchange is None:
            return oauth.jwt_bearer(self._given_assertion)
        endpoint = urlsplit(self.token_exchange.token_endpoint)
        if not (
            endpoint.scheme == "https" or endpoint.hostname in _LOOPBACK or self.allow_insecure_http
        ):
            raise ToolDefinitionError('"tokenEndpoint" must start with https://.')
        return oauth.jwt_bearer(self.token_exchange.grant_for)

    async def _given_assertion(self, context: oauth.GrantContext) -> str:
        return self.assertion
