"""Every error that this package raises.

AgentSkillsError
├── ConfigurationError
│   └── MissingExtraError
├── SessionBusyError
├── SessionChangedError
├── SessionNotFoundError
├── SessionStoreError
├── ApprovalError
├── RunError
│   ├── RunNotFoundError
│   ├── RunConflictError
│   └── RunCancelledError
├── HookError
├── OutputError
├── ToolError
│   ├── ToolSourceError
│   └── WorkspaceError
├── ModelError
│   ├── ContextLengthError
│   ├── ModelTimeoutError
│   └── IncompleteStreamError
├── InvalidSkillError
├── SkillNotFoundError
├── RepositoryError
│   ├── SkillExistsError
│   ├── VersionConflictError
│   └── ReadOnlyRepositoryError
└── SandboxUnavailableError
"""

TYPE_CHECKING = False  # A computer's guest runs this module too, and `typing` would cost it memory.
if TYPE_CHECKING:
    from agentskills.messages import Usage

__all__ = [
    "AgentSkillsError",
    "ApprovalError",
    "ConfigurationError",
    "ContextLengthError",
    "HookError",
    "IncompleteStreamError",
    "InvalidSkillError",
    "MissingExtraError",
    "ModelError",
    "ModelTimeoutError",
    "OutputError",
    "ReadOnlyRepositoryError",
    "RepositoryError",
    "RunCancelledError",
    "RunConflictError",
    "RunError",
    "RunNotFoundError",
    "SandboxUnavailableError",
    "SessionBusyError",
    "SessionChangedError",
    "SessionNotFoundError",
    "SessionStoreError",
    "SkillExistsError",
    "SkillNotFoundError",
    "ToolError",
    "ToolSourceError",
    "VersionConflictError",
    "WorkspaceError",
]


class AgentSkillsError(Exception):
    """The base of all errors here."""


class ConfigurationError(AgentSkillsError, ValueError):
    """An argument or a setting cannot work."""


class MissingExtraError(ConfigurationError):
    """A feature's optional dependencies are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return (
            f"{feature} needs the {extra!r} extra. "
            f'Install agentskills again with it; in a clone: pip install ".[{extra}]"'
        )


class SessionBusyError(AgentSkillsError):
    """Another call is running on this session."""


class SessionChangedError(AgentSkillsError):
    """A message was based on an earlier state of its conversation, so it was refused."""


class SessionNotFoundError(AgentSkillsError, LookupError):
    """The store has no such session of this user."""


class SessionStoreError(AgentSkillsError):
    """A session could not be read, saved or kept claimed."""


class ApprovalError(AgentSkillsError):
    """The decisions do not answer the session's pending requests."""


class RunError(AgentSkillsError):
    """A run could not be started, found or finished."""


class RunNotFoundError(RunError, LookupError):
    """This user's session has no such run, or no call to resume."""


class RunConflictError(RunError):
    """A run with this id exists, and has other input."""


class RunCancelledError(RunError):
    """The run was cancelled, so it has no result."""


class HookError(AgentSkillsError):
    """A hook raised an exception, which is this error's `__cause__`."""


class OutputError(AgentSkillsError):
    """The call gave no valid object of the type that `output=` asked for."""


class ToolError(AgentSkillsError):
    """Raise this in a tool to give the model an error result with exactly this text."""


class ToolSourceError(ToolError):
    """An MCP server or another source of tools could not be reached, or did not list its tools."""


class WorkspaceError(ToolError):
    """A path is outside the workspace, or is not a file that can be read or written."""


class ModelError(AgentSkillsError):
    """The model gave no usable response.

    Attributes:
        status: The HTTP status, if the provider sent one.
        retryable: Whether the same request may succeed later.
        retry_after: The seconds that the provider asked us to wait.
        usage: The tokens of the responses that could not be used, if there were any.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.usage: Usage | None = None


class ContextLengthError(ModelError):
    """The request does not fit the model's context window."""


class ModelTimeoutError(ModelError):
    """The model sent nothing for longer than its idle time-out."""


class IncompleteStreamError(ModelError):
    """The response stopped before the model had finished it."""


class InvalidSkillError(AgentSkillsError, ValueError):
    """A skill is malformed or too large.

    Attributes:
        cause: What is wrong.
        remedy: What to do about it, if that is not plain.
        file: Where, if the skill came from a file.
        line: Counted from 1.
    """

    def __init__(
        self, cause: str, remedy: str = "", *, file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.file, f"line {self.line}" if self.line else ""]))
        return f"{place}{': ' if place else ''}{self.cause} {self.remedy}".rstrip()


class SkillNotFoundError(AgentSkillsError, LookupError):
    """No such skill exists, or this session may not use it."""


class RepositoryError(AgentSkillsError):
    """A repository could not be read or written."""


class SkillExistsError(RepositoryError):
    """Saving would overwrite a skill, and `force` was not given."""


class VersionConflictError(RepositoryError):
    """The states of a registry's versions do not allow this change. Nothing was changed."""


class ReadOnlyRepositoryError(RepositoryError):
    """The repository takes no writes."""


class SandboxUnavailableError(AgentSkillsError):
    """This machine offers no way to confine a script."""
