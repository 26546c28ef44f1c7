import logging
import posixpath
import re
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from agentskills.bundle import AgentSkill
from agentskills.bundle._paths import SKILL_FILE, is_clutter, is_skill_file
from agentskills.bundle._skill import skill_from_files
from agentskills.bus import EventBus, Priority
from agentskills.errors import (
    ConfigurationError,
    InvalidSkillError,
    RepositoryError,
    SkillNotFoundError,
    ToolError,
    VersionConflictError,
)
from agentskills.events import PreReasoningEvent
from agentskills.execution._workbench import WORKSPACE
from agentskills.messages import ToolResult
from agentskills.registry._base import VersionedRepository
from agentskills.sessions import Session
from agentskills.skillbox._versions import SessionVersions, proposer
from agentskills.tools import Tool, ToolContext

if TYPE_CHECKING:
    from agentskills.execution import Workspace
    from agentskills.registry import SkillRegistry, SkillVersion

_logger = logging.getLogger("agentskills")
_PROPOSE_TOOL, _TRY_TOOL = "propose_skill", "try_skill_draft"
_MAX_FILES = 200
_NEW_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")


class ProposalHook:
    """Gives the model `propose_skill(folder, note)` and `try_skill_draft(name, version)`.

    A draft goes to the session's own tenant. Only a person can publish it.

    Args:
        max_bytes: The size of a draft's files.
        max_drafts: How many drafts from sessions may await a review, in one tenant.
        max_drafts_per_user: How many of those may come from one user's sessions.
    """

    def __init__(
        self,
        registry: "SkillRegistry",
        *,
        max_bytes: int = 4 * 2**20,
        max_drafts: int = 100,
        max_drafts_per_user: int = 10,
    ) -> None:
        if not isinstance(registry, VersionedRepository):
            raise ConfigurationError("ProposalHook takes a SkillRegistry.")
        self._registry = registry
        self._max_bytes = max_bytes
        self._max_drafts, self._max_drafts_per_user = max_drafts, max_drafts_per_user
        # Ordered, so that they see the files that the same response writes.
        self._tools = [
            Tool(self._propose, name=_PROPOSE_TOOL, ordered=True, idempotent=True),
            Tool(self._try, name=_TRY_TOOL, ordered=True, max_result_chars=120_000),
        ]

    def register(self, bus: EventBus) -> None:
        """Subscribe to the agent's events. The agent calls this for each plugin in `hooks=`."""
        # Before the default priority, so that the host's hooks can withhold the tools.
        bus.subscribe(PreReasoningEvent, self._offer, Priority.DEFAULT - 1)

    def _offer(self, event: PreReasoningEvent) -> None:
        if SessionVersions.of(event.session) and not event.sub_agent:
            event.tools = [*event.tools, *self._tools]

    async def _propose(self, context: ToolContext[Any], folder: str, note: str) -> str:
        """Propose a new skill, or a better version of one, for a person to review. First write
        all of its files into a folder: a SKILL.md whose front matter has `name` and `description`,
        and any scripts or references. To change a skill, keep its name and its other files.

        Args:
            folder: The skill's folder, relative to the working folder.
            note: For the reviewer: what it changes, and why.
        """
        session, versions = context.session, _versions_of(context.session)
        try:
            skill = await self._read(await versions.workspace(session), folder)
            draft = await self._add_draft(skill, note, session, versions)
        except (InvalidSkillError, VersionConflictError, ConfigurationError) as error:
            raise ToolError(f"Not proposed: {error}") from error
        except RepositoryError as error:
            raise _outage(error) from error
        return (
            f"Proposed as draft {draft.number} of {draft.name}. Nobody gets it until a person "
            f"publishes it. To use it in this conversation only, call {_TRY_TOOL}."
        )

    async def _try(self, context: ToolContext[Any], name: str, version: int) -> str | ToolResult:
        """Load a draft that you proposed in this conversation, in place of the live skill. It gets
        none of the live skill's tools, network access or secrets."""
        try:
            return await _versions_of(context.session).try_draft(name, version, context)
        except SkillNotFoundError as error:
            raise ToolError(str(error)) from error
        except RepositoryError as error:
            raise _outage(error) from error

    async def _read(self, workspace: "Workspace", folder: str) -> AgentSkill:
        folder = folder.strip().removeprefix(f"{workspace.path}/").removeprefix(f"{WORKSPACE}/")
        folder = posixpath.normpath(folder)
        if is_skill_file(posixpath.basename(folder)):
            folder = posixpath.dirname(folder) or "."
        prefix = "" if folder == "." else f"{folder}/"
        sizes = {
            inside: size
            for path, size in (await workspace.sizes()).items()
            if path.startswith(prefix)
            and not any(map(is_clutter, (inside := path.removeprefix(prefix)).split("/")))
        }
        if not any(map(is_skill_file, sizes)):
            raise InvalidSkillError(f"The working folder has no file {prefix}{SKILL_FILE}.")
        if len(sizes) > _MAX_FILES or sum(sizes.values()) > self._max_bytes:
            raise InvalidSkillError(
                f"A draft may have {_MAX_FILES} files and {self._max_bytes:,} bytes at most."
            )
        # A file that a background process has made larger meanwhile is refused.
        files = {path: await workspace.read(prefix + path, max_bytes=sizes[path]) for path in sizes}
        named = {f"{posixpath.basename(folder)}/{path}": files[path] for path in files}
        return await to_thread.run_sync(skill_from_files, named if prefix else files)

    async def _add_draft(
        self, skill: AgentSkill, note: str, session: Session, versions: SessionVersions
    ) -> "SkillVersion":
        tenant, by = versions.tenant(session), proposer(session)
        registry = self._registry if tenant is None else self._registry.for_tenant(tenant)
        earlier = await registry.versions(skill.name)
        if not (earlier or _NEW_NAME.fullmatch(skill.name)):
            raise InvalidSkillError("A name is up to 64 lowercase letters, digits and hyphens.")
        this = "draft", session.id, by, await to_thread.run_sync(getattr, skill, "digest")
        for each in earlier:  # The same call may be made again after a crash.
            if (each.state, each.session_id, each.by, each.digest) == this:
                return each
        # The draft is based on the version that the model has seen, which need not be the live one.
        seen, based_on = versions.key(skill.name, session), None
        if seen and seen.owner == registry.tenant and seen.number <= len(earlier):
            base = earlier[seen.number - 1]
            based_on = base.based_on if base.state == "draft" else base.number
        return await registry.propose(
            skill,
            by=by,
            note=note,
            based_on=based_on,
            session_id=session.id,
            max_drafts=self._max_drafts,
            max_drafts_per_user=self._max_drafts_per_user,
        )


def _versions_of(session: Session) -> SessionVersions:
    versions = SessionVersions.of(session)
    assert versions, "The tools are offered only in calls that have a skill box."
    return versions


def _outage(error: RepositoryError) -> ToolError:
    """The cause names the host's servers, so it stays out of the result."""
    _logger.warning("The registry failed: %s", error)
    return ToolError("The skill registry cannot be reached just now.")
