"""Google Cloud's access tokens, from google-auth."""

import json
import math
from datetime import UTC
from pathlib import Path
from typing import Any, ClassVar

from cyclops.core._models.adapters.common.sign_in import Grant, SignIn, token_grant

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleSignIn(SignIn):
    cloud = "Google Cloud"
    library = "google-auth"
    extra = "vertex"
    advice = (
        "Set GOOGLE_APPLICATION_CREDENTIALS to a service account's file, or run "
        "`gcloud auth application-default login`. The account needs access to the project."
    )
    settings: ClassVar = {
        "vertex_project": (
            "VERTEXAI_PROJECT",
            "VERTEX_PROJECT",
            "GOOGLE_CLOUD_PROJECT",
            "ANTHROPIC_VERTEX_PROJECT_ID",
        ),
        "vertex_location": (
            "VERTEXAI_LOCATION",
            "VERTEX_LOCATION",
            "GOOGLE_CLOUD_LOCATION",
            "CLOUD_ML_REGION",
        ),
        "vertex_credentials": ("VERTEXAI_CREDENTIALS",),
    }
    credential_settings = ("vertex_credentials",)
    library_variables = ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG")

    def _fetch(self) -> Grant:
        from google.auth.transport.requests import Request

        credentials, project = self._client = self._client or self._find_credentials()
        credentials.refresh(Request())
        headers: dict[str, str] = {}
        credentials.apply(headers)  # This also names the project that pays for a user's account.
        expiry = credentials.expiry
        expires_at = expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf
        project = project or credentials.quota_project_id
        return token_grant(headers, credentials.token, expires_at, project)

    def _find_credentials(self) -> Any:
        import google.auth

        auth: Any = google.auth
        if not (given := self._given.get("vertex_credentials")):
            return auth.default(_SCOPES)
        try:
            is_json = str(given).lstrip().startswith("{")
            info = json.loads(given if is_json else Path(given).expanduser().read_bytes())
        except (OSError, ValueError):  # The error could quote a private key as if it were a path.
            raise ValueError("vertex_credentials is neither JSON nor a JSON file's path") from None
        return auth.load_credentials_from_dict(info, _SCOPES)

    def _is_outage(self, error: Exception) -> bool:
        from google.auth.exceptions import TransportError

        return isinstance(error, TransportError) or getattr(error, "retryable", False)
