from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from agentskills._internal.concurrency import uninterrupted
from agentskills.bundle import AgentSkill, Diagnostic, SkillSummary
from agentskills.bus import EventBus
from agentskills.errors import ConfigurationError
from agentskills.events import PreReasoningEvent
from agentskills.models import Embedder
from agentskills.repositories import AgentSkillRepository
from agentskills.sessions import Session
from agentskills.sessions._session import stored_session
from agentskills.skillbox._cache import SkillCache
from agentskills.skillbox._callbacks import as_repositories
from agentskills.skillbox._finder import Finder
from agentskills.skillbox._library import Library
from agentskills.skillbox._loader import SkillLoader
from agentskills.skillbox._policy import FilterKey, SkillFilter, SkillPolicy, TenantInherits
from agentskills.skillbox._presenter import Presenter
from agentskills.skillbox._rights import SkillRights
from agentskills.skillbox._search.searcher import Searcher
from agentskills.skillbox._snapshot import GROUP_PREFIX, SEARCH_GROUP
from agentskills.skillbox._versions import SessionVersions
from agentskills.skillbox._view import Budget, SkillEntry
from agentskills.skillbox._watcher import Watcher
from agentskills.tools import Tool, Toolkit, ToolSource
from agentskills.tools._toolkit import as_tool_list

if TYPE_CHECKING:
    from agentskills.execution import Workspace
    from agentskills.sessions import SessionInfo
    from agentskills.skillbox._code_execution import CodeExecution
    from agentskills.skillbox._execution_builder import CodeExecutionBuilder
    from agentskills.skillbox._tenants import TenantOf, TenantRepositories, Tenants

_logger = logging.getLogger("agentskills")
_SMALLEST_BUDGET = 2000


class SkillBox:
    """The skills that an agent offers. Methods that take a skill's id take its bare name too.

    Args:
        toolkit: Receives the skills' tools. Defaults to that of the first agent with this box.
        repositories: A later one overrides an earlier one's skill of the same name.
        activation: How long a loaded skill stays active: for the "call" or for the "session".
        skill_filter: Whether a session may use a skill. Asked for each skill as a call begins.
        catalogue_metadata: False limits the catalogue to names and descriptions.
        catalogue_budget: The characters that a request may spend on listing skills. Past it, the
            model gets the pinned ones, each message's best matches, and a search tool.
        pinned_skills: Names or ids of the skills that are listed even then.
        embedder: Makes search go by meaning as well as by keywords.
        watch: Whether to look for changes in the repositories while the box is open.
        watch_interval: The seconds between looks. Defaults to each repository's own.
        cache_bytes: How much of the repositories' skills to keep in memory.
        tool_delivery: "inline" keeps the tool list the same for a model that cannot defer tools.
            A skill's load result then describes its tools, and `call_skill_tool` runs them.
        filter_key: All that `skill_filter` reads of a session, such as its role. The filter is
            then asked once for each key, and again when the skills change.
        tenant: Whose session this is; None for nobody's. Defaults to `session.tenant`.
        tenant_repositories: A tenant's own skills, which override shared ones for it alone.
        tenant_inherits: Whether a tenant's skill gets the tools and grants bound to its name.
        max_tenants: How many tenants' listings to keep in memory.
        tenant_idle_seconds: How long to keep that of a tenant that makes no call.
        search_bodies: False limits search to names and descriptions, and reads no body for it.
        manual_skills: Whether users may invoke the skills that set `disable-model-invocation`.
        run_commands: Whether loading a skill runs each !`command` in its instructions, through
            the shell tool, and puts the output in its place.
    """

    def __init__(
        self,
        toolkit: Toolkit | None = None,
        *,
        repositories: Iterable[AgentSkillRepository] = (),
        activation: Literal["call", "session"] = "call",
        skill_filter: SkillFilter | None = None,
        catalogue_metadata: bool = True,
        catalogue_budget: int = 32_000,
        pinned_skills: Iterable[str] = (),
        embedder: Embedder | None = None,
        watch: bool = True,
        watch_interval: float | None = None,
        cache_bytes: int = 128 * 2**20,
        tool_delivery: Literal["listed", "inline"] = "listed",
        filter_key: FilterKey | None = None,
        tenant: TenantOf | None = None,
        tenant_repositories: TenantRepositories | None = None,
        tenant_inherits: TenantInherits | None = None,
        max_tenants: int = 10_000,
        tenant_idle_seconds: float = 600,
        search_bodies: bool = True,
        manual_skills: bool = False,
        run_commands: bool = False,
    ) -> None:
        self.toolkit = toolkit or Toolkit()
        self._is_toolkit_settled = toolkit is not None
        self.repositories = as_repositories(repositories, "repositories")
        self.activation = activation
        self.tool_delivery = tool_delivery
        self.run_commands = run_commands
        self._manual_skills = manual_skills
        if not isinstance(self.toolkit, Toolkit):
            raise ConfigurationError("The first argument is a Toolkit; use repositories=[...].")
        if activation not in ("call", "session"):
            raise ConfigurationError(f'activation is "call" or "session", not {activation!r}.')
        if tool_delivery not in ("listed", "inline"):
            raise ConfigurationError(
                f'tool_delivery is "listed" or "inline", not {tool_delivery!r}.'
            )
        if not catalogue_budget >= _SMALLEST_BUDGET:
            raise ConfigurationError(f"catalogue_budget must be at least {_SMALLEST_BUDGET}.")
        if not isinstance(embedder, Embedder | None):
            raise ConfigurationError("embedder is an Embedder, such as LocalEmbedder().")
        pinned = (pinned_skills,) if isinstance(pinned_skills, str) else tuple(pinned_skills)
        self._named = dict.fromkeys(pinned, "pinned_skills")
        self._searcher = Searcher(embedder, read_bodies=search_bodies)
        self._watcher = Watcher(is_wanted=watch, interval=watch_interval)
        self._library = Library(
            self.repositories,
            with_metadata=catalogue_metadata,
            budget=Budget(catalogue_budget, pinned),
            searcher=self._searcher,
            on_status=self._watcher.report,
            on_gone=self._forget,
        )
        self._cache = SkillCache(cache_bytes)
        self._tenants: Tenants | None = None
        if tenant is not None or tenant_repositories is not None or tenant_inherits is not None:
            from agentskills.skillbox._tenants import Tenants

            tenant = attrgetter("tenant") if tenant is None else tenant
            if not (callable(tenant) and callable(tenant_repositories)):
                raise ConfigurationError(
                    "Give both functions, tenant and tenant_repositories, or only the second."
                )
            self._tenants = Tenants(
                tenant,
                tenant_repositories,
                shared=self._library,
                max_open=max_tenants,
                idle_seconds=tenant_idle_seconds,
            )
        self._policy = SkillPolicy(skill_filter, filter_key, tenant_inherits)
        self._rights = SkillRights(self._library, self._tenants, self._cache, self._policy)
        self._execution: CodeExecution | None = None
        self._finder = Finder(self._rights, self._searcher)
        self._loader = SkillLoader(
            self._rights, self._finder, self.toolkit, self._stage, self._folder_note
        )
        self._presenter = Presenter(
            self._rights, self._finder, self._loader, is_inline=tool_delivery == "inline"
        )
        self._versions = SessionVersions(self._rights, self._loader, self.workspace)
        self._users = 0

    @property
    def is_open(self) -> bool:
        """Whether anyone is inside `async with`."""
        return self._users > 0

    @property
    def skills(self) -> list[SkillSummary]:
        """Every shared skill, by name. A repository's skills are here once it has been read."""
        return [entry.summary for entry in self._library.snapshot.everything.entries.values()]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Skipped, overridden and leniently read skills, and unreachable repositories."""
        return self._library.diagnostics

    async def tenant_diagnostics(self, tenant: Hashable) -> list[Diagnostic]:
        """As `diagnostics`, of one tenant's own repositories."""
        return (await self._need_tenants().open(tenant)).diagnostics

    def register_skill(
        self, skill: AgentSkill, tools: Iterable[Tool | ToolSource | Callable[..., Any]] = ()
    ) -> None:
        """Add a skill, or replace the one of that name. `tools` stay hidden until it is loaded."""
        if not isinstance(skill, AgentSkill):
            raise ConfigurationError(f"register_skill takes an AgentSkill, not {skill!r}.")
        self._bind(skill.name, tools)
        self._library.register(skill)

    def remove_skill(self, skill_id: str) -> bool:
        """Take a skill and its tools out of this box, wherever it comes from or will come from.

        Returns whether the box knew of it.
        """
        name = self._library.name_of(skill_id)
        self._library.remove(name or skill_id)
        for key in {name or skill_id, skill_id} - {""}:
            self.toolkit.remove_group(GROUP_PREFIX + key)
            self._named.pop(key, None)
        return name is not None

    def bind_tools(
        self, skill_id: str, tools: Iterable[Tool | ToolSource | Callable[..., Any]]
    ) -> None:
        """Show `tools` only while this skill is active. The skill need not exist yet."""
        self._bind(self._library.name_of(skill_id) or skill_id, tools)

    async def get_skill(self, skill_id: str, session: Session | None = None) -> AgentSkill:
        """The whole skill. With a session, only one that it may use, as its call has it."""
        await self._rights.ensure_read(session)
        view = self._rights.view(session) if session else self._library.snapshot.everything
        if not (entry := view.find(skill_id)):
            raise view.not_found(skill_id)
        return await (self._rights.fetch(entry, session) if session else self._cache.get(entry))

    async def refresh(self, tenant: Hashable | None = None) -> None:
        """Read the shared repositories now, and each tenant's at its next call. Or one tenant's.

        Calls that are running keep what they began with.
        """
        if tenant is not None:
            await self._need_tenants().open(tenant, read_again=True)
            return
        if self._tenants:
            self._tenants.expire()
        await self._library.refresh()

    async def available_skills(self, session: Session) -> list[SkillSummary]:
        """The skills in this session's catalogue."""
        await self._rights.ensure_read(session)
        return [entry.summary for entry in self._rights.view(session).listed.values()]

    async def user_skills(self, session: Session) -> list[SkillSummary]:
        """The skills that this session's user may load: the catalogue, and any `manual_skills`."""
        await self._rights.ensure_read(session)
        entries = self._rights.view(session).entries.values()
        return [entry.summary for entry in entries if entry.is_listed or self._manual_skills]

    def get_skill_prompt(self, session: Session | None = None) -> str:
        """The catalogue, or "" if there are no skills. Without a session, no filter applies."""
        return self._rights.view(session).catalogue

    async def search(
        self, query: str, limit: int = 5, session: Session | None = None, *, wait: float = 30
    ) -> list[SkillSummary]:
        """The catalogue's best matches for `query`, best first.

        Bodies are read in the background. It waits for them if that takes up to `wait` seconds.
        """
        await self._rights.ensure_read(session)
        found = await self._searcher.search(query, self._rights.view(session), limit, wait)
        return [entry.summary for entry in found]

    def register_skill_load_tool(self) -> None:
        """Add `load_skill_through_path` and `search_skills` to the toolkit, as an agent does."""
        self.toolkit.add(self._loader.tool)
        self.toolkit.add(self._finder.tool, group=SEARCH_GROUP)

    def publish_status_on(self, bus: EventBus) -> None:
        """Have this bus get each `RepositoryStatusEvent`."""
        self._watcher.buses.add(bus)

    async def begin_call(self, session: Session) -> None:
        """Settle which skills the call that begins may use, and which versions of them."""
        await self._versions.begin_call(session)
        if self._execution:
            self._execution.setup.workspaces.begin_call(session)

    async def show_skills(self, event: PreReasoningEvent) -> None:
        """Give a request the catalogue or the best matches, and active skills' instructions."""
        await self._presenter.show(event)
        if self._execution:
            await self._execution.brief(event)

    async def load_skill(self, skill_id: str, session: Session, *, command: str = "") -> AgentSkill:
        """Activate a skill that the session may use, as `agent.call(skills=...)` does.

        If `command` is "/name some text", that text fills the instructions' `$ARGUMENTS` and `$0`.
        "name@N" is that version from a registry, which the session keeps until "name" is loaded.
        """
        await self._rights.ensure_read(session)
        entry = await self._versions.choose(skill_id, session)
        return await self._loader.preload(entry, session, command)

    def skills_with_tool(self, name: str, session: Session) -> list[SkillSummary]:
        """The skills that the session may use, and that this tool is bound to."""
        entries = self._rights.owners(self.toolkit.groups_of(name), session)
        return [entry.summary for entry in entries]

    def set_skill_active(
        self, skill_id: str, active: bool | None, session: Session | None = None
    ) -> None:
        """Switch a skill, for one session or for all, until it is switched again.

        True keeps it loaded. False hides it, so the model cannot load it. None leaves it to the
        model again. A session's switch outranks the one for all; the filter outranks both.
        """
        self._rights.switch(skill_id, active, session)

    def active_skills(self, session: Session) -> list[SkillSummary]:
        """The skills that are loaded or switched on, the latest last."""
        return [entry.summary for entry in self._rights.active(session).values()]

    def is_skill_active(self, skill_id: str, session: Session) -> bool:
        """Whether the skill with this name or id is loaded in the session."""
        return any(skill_id in (s.name, s.skill_id) for s in self.active_skills(session))

    def deactivate_all_skills(self, session: Session) -> None:
        """Undo this session's loads and its own "on" switches. Other switches hold."""
        session.active_skills.clear()
        session.skill_switches = {k: on for k, on in session.skill_switches.items() if not on}
        self._rights.sync_groups(session)

    def sync_tool_group_states(self, session: Session) -> None:
        """Make the session's tool groups follow its active skills. An agent does it each step."""
        self._rights.sync_groups(session)

    async def upload_skill_files(self) -> dict[str, Path]:
        """Stage every skill on disk now, not when first loaded. Returns the folders by name."""
        await self._rights.ensure_read()
        stager = self._need_execution().stager
        return {
            name: (await stager.stage(entry, await self._cache.get(entry))).path
            for name, entry in self._library.snapshot.everything.entries.items()
        }

    def code_execution(self) -> CodeExecutionBuilder:
        """Choose the tools that run scripts and handle files; finish with `.enable()`."""
        from agentskills.skillbox._execution_builder import CodeExecutionBuilder

        return CodeExecutionBuilder(self._need_execution(), self.toolkit)

    async def workspace(self, session: Session) -> Workspace:
        """The session's working folder, to put files in and to take results out."""
        return await self._need_execution().setup.workspaces.get(session)

    def require_separate_workspaces(self) -> None:
        """Give each session a folder of its own, whatever `work_dir` is or will be set to."""
        self._need_execution().setup.workspaces.require_per_session()

    async def remove_workspace(self, session: Session | SessionInfo) -> None:
        """Delete the session's own working folder, lasting or not."""
        if not isinstance(session, Session):
            session = stored_session(session.id, session.user_id)
        if self._execution:
            await self._execution.setup.workspaces.remove(session)

    async def __aenter__(self) -> Self:
        """Read the repositories, and watch them until the last user leaves."""
        self._users += 1
        try:
            await self._library.refresh()
            self._warn_of_unknown_names()
            await self._searcher.prepare(self._library.snapshot.everything)
            if self._execution:
                await self._execution.open(self.repositories)
        except BaseException:
            await self.__aexit__()
            raise
        self._watcher.start(self._library, self._tenants)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        if not self._users:
            await self.aclose()

    async def aclose(self) -> None:
        """Stop watching, close the repositories and remove temporary folders."""
        await uninterrupted(self._release())

    def _use_toolkit(self, toolkit: Toolkit) -> None:
        if toolkit is not self.toolkit:
            if self._is_toolkit_settled:
                raise ConfigurationError("Give the agent and its SkillBox the same toolkit.")
            toolkit._absorb(self.toolkit)
        self.toolkit, self._is_toolkit_settled = toolkit, True

    def _need_execution(self) -> CodeExecution:
        """A box that runs no scripts never imports what runs them."""
        if self._execution is None:
            from agentskills.skillbox._code_execution import CodeExecution

            self._execution = CodeExecution(self._rights)
        return self._execution

    def _need_tenants(self) -> Tenants:
        if self._tenants is None:
            raise ConfigurationError("This box has no tenants: give it tenant_repositories.")
        return self._tenants

    def _folder_note(self, skill_name: str) -> str:
        return self._execution.folder_note(skill_name) if self._execution else ""

    async def _stage(self, entry: SkillEntry, session: Session) -> None:
        if self._execution:
            await self._execution.stage_if_enabled(entry, session)

    def _bind(self, key: str, tools: Iterable[Tool | ToolSource | Callable[..., Any]]) -> None:
        for tool in as_tool_list(tools):
            self.toolkit._confine_to(GROUP_PREFIX + key, tool)
        self._named[key] = "bind_tools"

    def _warn_of_unknown_names(self) -> None:
        """The skill may be yet to come, but more often its name is misspelt."""
        grants = self._execution.setup.grants if self._execution else ()
        named = self._named | {grant.skill: "allow" for grant in grants if grant.skill}
        if self._policy.tenant_inherits:  # Then these may be for tenants' skills.
            return
        for key, place in named.items():
            if not self._library.name_of(key):
                _logger.warning("%s names the skill %r, which does not exist.", place, key)

    async def _release(self) -> None:
        await self._watcher.stop()
        if self._execution:
            await self._execution.aclose()
        await self._searcher.aclose()
        if self._tenants:
            await self._tenants.aclose()
        for repository in self.repositories:
            await repository.aclose()

    def _forget(self, gone: list[SkillEntry]) -> None:
        self._cache.forget(gone)
        if self._execution and gone:
            self._execution.stager.forget(gone)
