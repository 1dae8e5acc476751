"""The root of the exception tree, and the errors that tools raise."""

from typing import Self

from pydantic import ValidationError

from cyclops.toolkit._credentials import mask_credentials

_MAX_PROBLEMS = 10


class CyclopsError(Exception):
    """The base of every error that Cyclops raises."""

    remedy: dict[str, str] | None = None

    def with_remedy(self, name: str, text: str, **facts: str) -> Self:
        """End the message with `text`, advice that names a setting of the library.

        All of this is kept in `remedy`, so that an application can give its own advice instead.
        The CLI, for example, looks up its wording by `name`, and fills that in with `facts`.
        """
        self.args = (f"{self}{text}",)
        self.remedy = {"name": name, "text": text, **facts}
        return self


class ToolError(CyclopsError):
    """A refusal for the model to read: say what was wrong and what to do next."""


class ToolDefinitionError(CyclopsError, ValueError):
    """A tool was defined or configured wrongly."""


class RunAborted(CyclopsError):
    """The work was stopped through its `CancellationToken`, as `Agent.abort()` does."""


def describe_problems(error: ValidationError) -> str:
    """Pydantic's findings on one line, without its links and without the input."""
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False)[:_MAX_PROBLEMS]
    ]
    if error.error_count() > _MAX_PROBLEMS:
        problems.append(f"and {error.error_count() - _MAX_PROBLEMS} more")
    return "; ".join(problems)


def describe_error(error: BaseException) -> str:
    """An exception's message, or its type where it has none. For a group, those of its members.

    Credentials are masked, except in Cyclops's own errors, which are written to have none.
    """
    if isinstance(error, BaseExceptionGroup):
        causes = list(dict.fromkeys(map(describe_error, errors_in(error))))
        more = [f"and {len(causes) - _MAX_PROBLEMS} more"] if len(causes) > _MAX_PROBLEMS else []
        return "; ".join(causes[:_MAX_PROBLEMS] + more)
    text = str(error) or type(error).__name__
    if type(error) is KeyError and error.args:  # Its message is only the key.
        text = f"KeyError: {text}"
    return text if isinstance(error, CyclopsError) else mask_credentials(text)


def errors_in(error: BaseException) -> list[BaseException]:
    """The members of a group, such as a `TaskGroup` raises, at any depth. Or the error itself."""
    if isinstance(error, BaseExceptionGroup):
        return [inner for member in error.exceptions for inner in errors_in(member)]
    return [error]
