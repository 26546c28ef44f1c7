from dataclasses import dataclass
from datetime import date
from typing import Literal, TypeAlias

State: TypeAlias = Literal["draft", "live", "retired", "rejected"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SkillVersion:
    """One version of a skill. Only its `state` and `share` ever change.

    Attributes:
        number: Counts from 1, for each skill.
        share: The part of the users who get it, from 0 to 1.
        by: Who proposed it.
        at: When it was proposed, in seconds since the epoch.
        digest: The `AgentSkill.digest` of its content.
        based_on: The version that it changes; None if no version was live.
        session_id: The session in which an agent proposed it.
    """

    name: str
    number: int
    state: State
    share: float
    description: str
    by: str
    note: str
    at: float
    digest: str
    based_on: int | None
    session_id: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class VersionChange:
    """Version `number` came into this state, or got this share. `at` is seconds since the epoch."""

    number: int
    state: State
    share: float
    by: str
    reason: str
    at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class SkillUsage:
    """What happened with one version.

    Attributes:
        owner: The tenant whose skill it is. None for a shared skill.
        tenant: The tenant whose sessions used it, if the usage is split by tenant.
        day: The date in UTC, if the usage is split by day.
        runs: Calls that ended while the version was active, with an answer or an error.
        failed_runs: The runs that ended in an error, or ran out of rounds.
        failed_scripts: Errors of the version's scripts, and of the tools bound to the skill.
        input_tokens: The input of the requests that were made while the version was active.
    """

    name: str
    number: int
    owner: str | None = None
    tenant: str | None = None
    day: date | None = None
    loads: int = 0
    runs: int = 0
    failed_runs: int = 0
    failed_scripts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    thumbs_up: int = 0
    thumbs_down: int = 0

    @property
    def tokens(self) -> int:
        """Input plus output tokens."""
        return self.input_tokens + self.output_tokens
