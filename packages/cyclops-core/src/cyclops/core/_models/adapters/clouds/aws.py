"""AWS credentials and SigV4 signatures, from botocore."""

import time
from collections.abc import Mapping
from typing import Any, ClassVar

from cyclops.core._models.adapters.common.sign_in import Grant, SignIn

_RECHECK_S = 60  # botocore renews credentials ten minutes or more before they expire.


class AwsSignIn(SignIn):
    cloud = "AWS"
    library = "botocore"
    extra = "bedrock"
    advice = (
        "Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or run `aws sso login`. The identity needs access to the model."
    )
    settings: ClassVar = {
        "aws_region_name": ("AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION"),
        "aws_profile_name": ("AWS_PROFILE_NAME",),
        "aws_access_key_id": (),
        "aws_secret_access_key": (),
        "aws_session_token": (),
        "aws_role_name": ("AWS_ROLE_NAME",),
        "aws_session_name": ("AWS_SESSION_NAME",),
        "aws_external_id": ("AWS_EXTERNAL_ID",),
    }
    credential_settings = ("aws_access_key_id", "aws_profile_name", "aws_role_name")
    library_variables = (
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_PROFILE",
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_ROLE_ARN",
    )

    async def headers(
        self, url: str, headers: Mapping[str, str], body: bytes, timeout: float | None
    ) -> Mapping[str, str]:
        signer, request_class = (await self.grant(timeout)).value
        request = request_class("POST", url, headers, body)
        signer.add_auth(request)
        return dict(request.headers.items())

    def _fetch(self) -> Grant:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials, region = self._client = self._client or self._find_credentials()
        frozen = credentials.get_frozen_credentials()
        is_ending = hasattr(credentials, "refresh_needed") and credentials.refresh_needed(
            2 * _RECHECK_S
        )
        until = time.time() + (0 if is_ending else _RECHECK_S)
        signer = SigV4Auth(frozen, self._given["service"], region)
        secrets = tuple(filter(None, (frozen.secret_key, frozen.token)))
        return Grant((signer, AWSRequest), secrets, until, until, region)

    def _find_credentials(self) -> tuple[Any, str | None]:
        """Try plain keys first, since importing botocore's session doubles the time to sign in."""
        from botocore.credentials import Credentials, EnvProvider

        given = self._given.get
        region, credentials = given("aws_region_name"), None
        if region and not (given("aws_profile_name") or given("aws_role_name")):
            if key_id := given("aws_access_key_id"):
                secret_key = given("aws_secret_access_key")
                credentials = Credentials(key_id, secret_key, given("aws_session_token"))
            else:
                credentials = EnvProvider().load()  # A session would also look here first.
        return (credentials, region) if credentials else self._ask_session()

    def _ask_session(self) -> tuple[Any, str | None]:
        from botocore.credentials import (
            AssumeRoleCredentialFetcher,
            DeferredRefreshableCredentials,
        )
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        given = self._given.get
        session = Session(profile=given("aws_profile_name"))
        if region := given("aws_region_name"):
            session.set_config_variable("region", region)
        if key_id := given("aws_access_key_id"):
            session.set_credentials(
                key_id, given("aws_secret_access_key"), given("aws_session_token")
            )
        credentials = session.get_credentials()
        if credentials is None or not credentials.secret_key:
            raise NoCredentialsError
        if role := given("aws_role_name"):
            names = {"RoleSessionName": "aws_session_name", "ExternalId": "aws_external_id"}
            extra = {key: given(name) for key, name in names.items() if given(name)}
            fetcher = AssumeRoleCredentialFetcher(session.create_client, credentials, role, extra)
            credentials = DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
        return credentials, session.get_config_variable("region")

    def _is_outage(self, error: Exception) -> bool:
        from botocore.exceptions import ConnectionError, HTTPClientError

        return isinstance(error, ConnectionError | HTTPClientError)
