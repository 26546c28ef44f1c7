"""A paused or interrupted run may go on with a newer revision of a skill, and so other code."""

from collections.abc import Awaitable, Mapping

from anyio import to_thread

from agentskills._internal.text import name_list
from agentskills.bus import EventBus, Priority
from agentskills.errors import AgentSkillsError
from agentskills.events import PostReasoningEvent, PreActingEvent
from agentskills.sessions import Session
from agentskills.sessions._session import history_of
from agentskills.skillbox._box import SkillBox
from agentskills.tools._builtin_names import LOAD_TOOL, SHELL_TOOL

_SEEN = "skill revisions"  # In `run_state`: those that the latest request showed the model.


class Revisions:
    """The handlers are sync, so that a call which they do not concern pays next to nothing."""

    def __init__(self, box: SkillBox) -> None:
        self._box = box

    def register(self, bus: EventBus) -> None:
        bus.subscribe(PostReasoningEvent, self._on_response, Priority.LOAD_SKILLS)
        bus.subscribe(PreActingEvent, self._on_call, Priority.LAST)

    def _on_response(self, event: PostReasoningEvent) -> Awaitable[None] | None:
        return self._note(event.session) if event.session.fence is not None else None

    def _on_call(self, event: PreActingEvent) -> Awaitable[None] | None:
        is_command = event.tool and event.tool.name == SHELL_TOOL and not event.sub_agent
        return self._check(event) if is_command else None

    async def _note(self, session: Session) -> None:
        if active := self._active(session):
            session.run_state[_SEEN] = await self._revisions(active, session)

    async def _check(self, event: PreActingEvent) -> None:
        """A command can run any active skill's code, and that of one loaded beside it."""
        session, seen = event.session, event.session.run_state.get(_SEEN, {})
        if event.denial or not (seen or event.approval_reason is not None):
            return
        loads = [call for call in history_of(session).tail[-1].tool_calls if call.name == LOAD_TOOL]
        ids = [str(call.arguments.get("skillId", "")).strip() for call in loads]
        now = await self._revisions({id: id for id in ids} | self._active(session), session)
        if event.approval_reason is not None:
            event.approval_covers |= {f"the skill {name}": now[name] for name in now}
        elif changed := [name for name in now if seen.get(name, now[name]) != now[name]]:
            event.deny(
                f"Not run: {name_list(changed)} changed while this request was waiting. "
                "Check the command against the current instructions, and call again."
            )

    def _active(self, session: Session) -> dict[str, str]:
        return {skill.skill_id: skill.name for skill in self._box.active_skills(session)}

    async def _revisions(self, names: Mapping[str, str], session: Session) -> dict[str, str]:
        revisions = {}
        for id, name in names.items():
            try:
                skill = await self._box.get_skill(id, session)  # The call then keeps this one.
            except AgentSkillsError:
                revisions[name] = "unavailable"
                continue
            if "digest" not in vars(skill):
                await to_thread.run_sync(getattr, skill, "digest")
            revisions[skill.name] = skill.digest[:16]
        return revisions
