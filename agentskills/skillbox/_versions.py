"""The registry versions that a session gets, and its trials of versions that are not live."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from anyio import to_thread

from agentskills.errors import SkillNotFoundError
from agentskills.messages import ToolResult
from agentskills.registry._base import Release, VersionedRepository, VersionKey, split_version
from agentskills.sessions import Session
from agentskills.skillbox._library import Library
from agentskills.skillbox._loader import SkillLoader
from agentskills.skillbox._rights import SkillRights
from agentskills.skillbox._view import SkillEntry
from agentskills.tools import ToolContext

if TYPE_CHECKING:
    from agentskills.execution import Workspace

# In `plugin_state`: from a skill's name to its owner, its number, and whether the host chose it.
_TRIALS = "agentskills.trials"


class SessionVersions:
    """One for each box. The registry's hooks find it through `of`, as they are not given a box."""

    def __init__(
        self,
        rights: SkillRights,
        loader: SkillLoader,
        workspace: "Callable[[Session], Awaitable[Workspace]]",
    ) -> None:
        self.workspace = workspace
        self._rights = rights
        self._loader = loader

    @classmethod
    def of(cls, session: Session) -> Self | None:
        """The instance for the session's call. None outside a call of an agent with a box."""
        return session.call_state.get(cls)

    async def begin_call(self, session: Session) -> None:
        await self._rights.begin_call(session)
        session.call_state[SessionVersions] = self
        if _TRIALS in session.plugin_state:
            await self._resume_trials(session)

    def tenant(self, session: Session) -> str | None:
        own = self._rights.call(session).own
        return str(own.tenant) if own else session.tenant

    def key(self, name: str, session: Session) -> VersionKey | None:
        """The key of the version that this call has. None if the skill is not from a registry."""
        entry = self._rights.call(session).permitted.entries.get(name)
        return entry.release.key if entry and entry.release else None

    async def choose(self, reference: str, session: Session) -> SkillEntry:
        """What the host means by a name, an id or "name@N". The last begins a trial."""
        # Only a name ends a trial: the box itself loads by id, when a skill's tool is called again.
        if self._end_trial(reference, session) and SessionVersions.of(session):
            await self.begin_call(session)
        view = self._rights.view(session)
        if entry := view.find(reference):
            return entry
        name, number = split_version(reference)
        if number is None:
            raise view.not_found(reference)
        for _, registry in self._registries(session):
            if await registry.versions(name):
                key = VersionKey(registry.tenant, name, number)
                return await self._begin_trial(key, session, by_host=True)
        raise SkillNotFoundError(f"No registry of this box has versions of {name!r}.")

    async def try_draft(
        self, name: str, number: int, context: ToolContext[Any]
    ) -> str | ToolResult:
        """Load, for the model, a draft that it proposed in this session."""
        key = VersionKey(self.tenant(context.session), name, number)
        entry = await self._begin_trial(key, context.session, by_host=False)
        return await self._loader.load(entry, context)

    async def _resume_trials(self, session: Session) -> None:
        for name, (owner, number, by_host) in list(session.plugin_state[_TRIALS].items()):
            try:
                await self._begin_trial(VersionKey(owner, name, number), session, by_host=by_host)
            except SkillNotFoundError:
                self._end_trial(name, session)

    async def _begin_trial(self, key: VersionKey, session: Session, *, by_host: bool) -> SkillEntry:
        library, registry = next(
            (each for each in self._registries(session) if each[1].tenant == key.owner),
            (None, None),
        )
        if library is None or registry is None:
            raise SkillNotFoundError("This agent does not serve skills from that registry.")
        if not by_host and not any(
            (v.number, v.state, v.session_id, v.by)
            == (key.number, "draft", session.id, proposer(session))
            for v in await registry.versions(key.name)
        ):
            raise SkillNotFoundError(f"This session has no draft {key.number} of {key.name!r}.")
        skill = await registry.get_version(key.name, key.number)
        entry = library.entry_for(Release(await to_thread.run_sync(skill.summary), key), skill)
        if not by_host:
            # The catalogue is in the system prompt, where the model's own text must not get.
            live = self._rights.call(session).permitted.entries.get(key.name)
            xml, is_listed = (live.xml, live.is_listed) if live else ("", False)
            entry = replace(entry, xml=xml, is_listed=is_listed, is_reviewed=False)
        self._rights.substitute(entry, session)
        session.plugin_state.setdefault(_TRIALS, {})[key.name] = [key.owner, key.number, by_host]
        return entry

    def _end_trial(self, name: str, session: Session) -> bool:
        """Returns whether there was one."""
        trials = session.plugin_state.get(_TRIALS, {})
        if name not in trials:
            return False
        del trials[name]
        if not trials:
            del session.plugin_state[_TRIALS]
        return True

    def _registries(self, session: Session) -> list[tuple[Library, VersionedRepository]]:
        """In the order in which their skills take precedence."""
        return [
            (library, repository)
            for library in self._rights.libraries(session)
            for repository in reversed(library.repositories)
            if isinstance(repository, VersionedRepository)
        ]


def proposer(session: Session) -> str:
    """Who a draft from this session is by."""
    return str(session.user_id or "agent")
