"""Microsoft Entra's access tokens, from azure-identity."""

from typing import Any, ClassVar

from cyclops.core._models.adapters.common.sign_in import Grant, SignIn, token_grant

_SCOPE = "https://cognitiveservices.azure.com/.default"


class EntraSignIn(SignIn):
    cloud = "Azure"
    library = "azure-identity"
    extra = "azure"
    advice = (
        "Set AZURE_API_KEY, or AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run "
        "`az login`. The identity needs the role Cognitive Services OpenAI User."
    )
    settings: ClassVar = {
        "tenant_id": ("AZURE_TENANT_ID",),
        "client_id": ("AZURE_CLIENT_ID",),
        "client_secret": ("AZURE_CLIENT_SECRET",),
        "azure_scope": ("AZURE_SCOPE",),
    }
    credential_settings = ("client_secret",)
    library_variables = ("AZURE_TOKEN_CREDENTIALS", "AZURE_AUTHORITY_HOST", "IDENTITY_ENDPOINT")

    def _fetch(self) -> Grant:
        credential = self._client = self._client or self._find_credential()
        token, expires_at = credential.get_token(self._given.get("azure_scope", _SCOPE))
        return token_grant({"authorization": f"Bearer {token}"}, token, expires_at)

    def _find_credential(self) -> Any:
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        given = [self._given.get(name, "") for name in ("tenant_id", "client_id", "client_secret")]
        if all(given):
            return ClientSecretCredential(*given)
        if client_id := self._given.get("client_id"):
            return DefaultAzureCredential(managed_identity_client_id=client_id)
        return DefaultAzureCredential()

    def _is_outage(self, error: Exception) -> bool:
        from azure.core.exceptions import ServiceRequestError, ServiceResponseError

        # The library wraps a network's failure in its own error for a failed sign-in.
        causes = error, error.__cause__
        return any(isinstance(c, ServiceRequestError | ServiceResponseError) for c in causes)
