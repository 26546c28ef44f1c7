import json
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack
from typing import Any, Self

from agentskills._internal.concurrency import uninterrupted
from agentskills.errors import ConfigurationError
from agentskills.messages import Message, Usage, _require_messages
from agentskills.sessions._decisions import ApprovalRequest, DecisionRecord
from agentskills.sessions._encoding import decode_message
from agentskills.sessions._history import History
from agentskills.sessions._ledger import RunLedger
from agentskills.sessions._run_state import CutOffText

_UNUSED = Usage()
_MAX_TENANT_CHARS, _MAX_CUT_OFF = 255, 20
REPLACED = "agentskills.replaced"  # In a question's metadata: the turns whose place it took.
NOBODY_ANSWERS = "nobody answers"  # In `plugin_state`: the model must not ask questions.


class WrongTenantError(ConfigurationError):
    """The session belongs to another tenant."""


class Session:
    """One conversation. Agents, boxes and toolkits are shared; all that differs by user is here.

    Attributes:
        metadata: Yours, such as the user's role. The model never sees it.
        usage: The tokens of all calls so far.
        active_skills: The names of the skills that were loaded, the latest last.
        skill_switches: What the host set with `SkillBox.set_skill_active`.
        active_tool_groups: The groups whose tools are offered.
        pending: The requests that await a decision. A new message withdraws them.
        cut_off: The latest answers that were streamed but never finished, to show the user.
        deps: What the running call was given as `deps`; None between calls.
        call_state: Plugins' notes on the running call, each under a key of its own.
        run_state: The same, through pauses and interruptions, until the answer: JSON values only.
        plugin_state: Plugins' notes that last, and are stored with the session: JSON values only.
        fence: While a store has it claimed, a number that is higher than at any earlier claim.
    """

    def __init__(
        self,
        id: str | None = None,
        *,
        user_id: str | None = None,
        messages: Iterable[Message] = (),
        metadata: Mapping[str, Any] | None = None,
        tenant: str | None = None,
    ) -> None:
        self.id = id or os.urandom(16).hex()
        self.user_id = user_id
        self._tenant = checked_tenant(tenant)
        self._history = History(list(messages))
        _require_messages(self._history.tail)
        self._ledger = RunLedger()
        self.metadata = dict(metadata or {})
        self.usage = _UNUSED
        self.active_skills: list[str] = []
        self.skill_switches: dict[str, bool] = {}
        self.active_tool_groups: set[str] = set()
        self.pending: list[ApprovalRequest] = []
        self.cut_off: list[CutOffText] = []
        self.deps: Any = None
        self.call_state: dict[object, Any] = {}
        self.run_state: dict[str, Any] = {}
        self.plugin_state: dict[str, Any] = {}
        self.fence: int | None = None
        self._is_stored = False
        self._is_throwaway = False
        self._caller: Session | None = None  # The session that this sub-agent works for.
        self._shares_workspace = False
        self._on_close: AsyncExitStack | None = None

    @property
    def tenant(self) -> str | None:
        """The customer whose session this is. It can be set once, and never changed."""
        return self._tenant

    @tenant.setter
    def tenant(self, tenant: str | None) -> None:
        if self._tenant not in (None, tenant):
            raise WrongTenantError(f"Session {self.id} belongs to another tenant.")
        self._tenant = checked_tenant(tenant)

    @property
    def messages(self) -> list[Message]:
        """The whole history, without the system prompt."""
        return self._history.whole()

    @messages.setter
    def messages(self, messages: list[Message]) -> None:
        self._history.whole()  # The store must know what the new messages replace.
        self._history.tail = messages

    @property
    def busy(self) -> bool:
        """Whether a call is running."""
        return self._ledger.is_busy

    @property
    def decisions(self) -> list[DecisionRecord]:
        """Every decision on an approval, the oldest first."""
        messages, batch = self.messages, self._ledger.batch
        records = [DecisionRecord(**record) for m in messages for record in _decisions_in(m)]
        # Decisions on tools that are running have no message yet.
        return records + batch.decisions if batch and messages[-1].tool_calls else records

    def on_close(self, callback: Callable[[], Awaitable[object]]) -> None:
        """Have `aclose` release something that belongs to this session.

        A stored session is closed when its claim ends, which is at the end of each call.
        """
        self._on_close = self._on_close or AsyncExitStack()
        self._on_close.push_async_callback(callback)

    async def aclose(self) -> None:
        """Release what the session holds, such as its temporary workspace. The history stays."""
        if self._on_close:
            await uninterrupted(self._on_close.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Session {self.id} of {self.user_id!r}, {len(self._history)} messages>"


# The rest of the package reaches a session's private parts only through these functions.


def history_of(session: Session) -> History:
    return session._history


def ledger_of(session: Session) -> RunLedger:
    return session._ledger


def workspace_owner(session: Session) -> Session:
    """The session whose files and computer this one uses."""
    caller = caller_of(session)
    return workspace_owner(caller) if caller and session._shares_workspace else session


def caller_of(session: Session) -> Session | None:
    """The session that a sub-agent works for."""
    return session._caller


def root_of(session: Session) -> Session:
    """The user's own session, however deep this sub-agent is."""
    return root_of(caller) if (caller := caller_of(session)) else session


def is_stored(session: Session) -> bool:
    """Whether a later call, perhaps in another process, gets a new object for the same session."""
    return session._is_stored


def stored_session(id: str, user_id: str | None, history: History | None = None) -> Session:
    session = Session(id, user_id=user_id)
    session._is_stored = True
    if history is not None:
        session._history = history
    return session


def is_throwaway(session: Session) -> bool:
    """Whether it was made for one call, so that nothing of it may outlast that call."""
    return session._is_throwaway


def throwaway_session(id: str | None, user_id: str | None) -> Session:
    session = Session(id, user_id=user_id)
    session._is_throwaway = True
    session.plugin_state[NOBODY_ANSWERS] = True  # No later call could bring the answer.
    return session


def sub_agent_session(
    id: str | None, caller: Session, *, shares_workspace: bool, stored: bool
) -> Session:
    session = throwaway_session(id, caller.user_id)
    session.tenant = caller.tenant
    session._caller, session._shares_workspace, session._is_stored = (
        caller,
        shares_workspace,
        stored,
    )
    if NOBODY_ANSWERS not in caller.plugin_state:
        del session.plugin_state[NOBODY_ANSWERS]
    return session


def checked_tenant(tenant: str | None) -> str | None:
    if tenant is None or (isinstance(tenant, str) and 0 < len(tenant) <= _MAX_TENANT_CHARS):
        return tenant
    raise ConfigurationError(f"A tenant is text of 1 to {_MAX_TENANT_CHARS} characters.")


def keep_cut_off(session: Session, id: str, text: str, question: str | None = None) -> None:
    after = history_of(session).last_id or None
    session.cut_off = [*session.cut_off, CutOffText(id, text, after, question)][-_MAX_CUT_OFF:]


def _decisions_in(message: Message) -> Iterator[dict[str, Any]]:
    """A turn that was regenerated has had its effects, so its decisions stay on record."""
    if message.role == "tool":
        yield from message.metadata.get("decisions", ())
    for version in replaced_by(message):
        for hidden in version:
            yield from _decisions_in(hidden)


def replaced_by(message: Message) -> list[list[Message]]:
    versions = message.metadata.get(REPLACED, ())
    return [list(map(decode_message, json.loads(version))) for version in versions]
