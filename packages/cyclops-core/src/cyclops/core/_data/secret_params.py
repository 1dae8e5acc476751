"""The secrets in `model_params` and in a URL, which no dump and no error may show."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import PlainSerializer, WrapSerializer

_SECRET_NAME = re.compile(
    r"(secret|password|credentials?|authorization|cookie|headers|external_id"
    r"|(api|access|secret|private|subscription).?key(_id)?"
    r"|(^|session.?|access.?|auth.?|authorization.?|bearer.?|ad_|identity_|api.?)token)$",
    re.IGNORECASE,
)


def secrets_in(params: Any, is_secret: bool = False) -> Iterator[str]:
    """The strings, at any depth, under a name such as `aws_secret_access_key`."""
    if isinstance(params, dict):
        for name, value in params.items():
            if name != "properties":
                yield from secrets_in(value, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(params, list | tuple):
        for item in params:
            yield from secrets_in(item, is_secret)
    elif is_secret and isinstance(params, str):
        yield params


def _without_secrets(params: Any) -> Any:
    if isinstance(params, list | tuple):
        return type(params)(map(_without_secrets, params))
    if not isinstance(params, dict):
        return params
    # A JSON Schema's `properties` may describe a field named `password`, but have no value for it.
    return {
        name: value if name == "properties" else _without_secrets(value)
        for name, value in params.items()
        if not _SECRET_NAME.search(str(name))
    }


def _url_without_secrets(url: str) -> str:
    """Any value in the query may be a key, except a version such as Azure's `api-version`."""
    address, _, query = url.partition("?")
    address = re.sub(r"^([^/]*//)?[^/]*@", r"\1", address)
    kept = [pair for pair in query.split("&") if "version" in pair.partition("=")[0]]
    return f"{address}?{'&'.join(kept)}" if kept else address


ServerUrl = Annotated[str, PlainSerializer(_url_without_secrets)]
ModelParams = Annotated[
    dict[str, Any], WrapSerializer(lambda params, dump: _without_secrets(dump(params)))
]
