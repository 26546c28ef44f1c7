from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Self

from agentskills.agent._loop import Loop, LoopParts
from agentskills.agent._reply import Reply
from agentskills.agent._stream import EventStream
from agentskills.bus import EventBus, Plugin
from agentskills.errors import ConfigurationError
from agentskills.messages import Message
from agentskills.models import ChatModel, LiteLLMModel
from agentskills.sessions import Session
from agentskills.skillbox import SkillBox, SkillHook
from agentskills.tools import Toolkit


class ReActAgent:
    """Answers by reasoning and calling tools. It holds no conversation, so one serves all users.

    Args:
        name: Recorded on the messages that the agent writes.
        model: A `ChatModel`, or a litellm model string.
        system_prompt: Opens every request. It is not stored in sessions.
        toolkit: Defaults to the skill box's, or to an empty one.
        skill_box: The skills that the model may load.
        hooks: Plugins: objects with `register(bus)`.
        max_iters: The rounds of tool calls after which the model must answer.
    """

    def __init__(
        self,
        name: str = "Assistant",
        *,
        model: ChatModel | str,
        system_prompt: str = "",
        toolkit: Toolkit | None = None,
        skill_box: SkillBox | None = None,
        hooks: Iterable[Plugin] = (),
        max_iters: int = 20,
    ) -> None:
        if max_iters < 1:
            raise ConfigurationError(f"max_iters must be at least 1, not {max_iters}.")
        if not isinstance(model, ChatModel | str):
            raise ConfigurationError(f"model is a ChatModel or a litellm name, not {model!r}.")
        if not isinstance(toolkit, Toolkit | None):
            raise ConfigurationError("Wrap the tools: toolkit=Toolkit([...]).")
        self._plugins = [*([SkillHook(skill_box)] if skill_box else []), *hooks]
        boxes = [plugin.box for plugin in self._plugins if isinstance(plugin, SkillHook)]
        if len(boxes) > 1:
            raise ConfigurationError("An agent takes one skill box; give that box all the skills.")
        self._skill_box = boxes[0] if boxes else None
        if boxes and toolkit not in (None, boxes[0].toolkit):
            raise ConfigurationError("Give the agent and its SkillBox the same toolkit.")
        self._parts = LoopParts(
            name=name,
            model=LiteLLMModel(model) if isinstance(model, str) else model,
            toolkit=boxes[0].toolkit if boxes else toolkit or Toolkit(),
            bus=EventBus(),
            system=(Message("system", system_prompt),) if system_prompt else (),
            max_iters=max_iters,
        )
        self._entered: AsyncExitStack | None = None
        for plugin in self._plugins:
            if isinstance(plugin, type) or not hasattr(plugin, "register"):
                raise ConfigurationError(
                    f"{plugin!r} is no object with register(bus). For a function, use agent.bus.on."
                )
            plugin.register(self.bus)

    @property
    def name(self) -> str:
        return self._parts.name

    @property
    def model(self) -> ChatModel:
        return self._parts.model

    @property
    def toolkit(self) -> Toolkit:
        return self._parts.toolkit

    @property
    def bus(self) -> EventBus:
        return self._parts.bus

    @property
    def skill_box(self) -> SkillBox | None:
        return self._skill_box

    async def call(
        self,
        message: str | Message | Sequence[Message],
        *,
        session: Session | None = None,
        skills: Iterable[str] = (),
        deps: object = None,
    ) -> Reply:
        """Answer a message.

        Args:
            message: The user's text, or one or more messages.
            session: The conversation to continue. Without one, a fresh one is used and dropped.
            skills: Names or ids of skills to load before the model is asked.
            deps: Your own object for this call's tools (`context.deps`) and hooks.
        """
        if session is None:
            async with Session() as fresh:
                return await self.call(message, session=fresh, skills=skills, deps=deps)
        _check_session(session)
        messages, preload = _as_messages(message), self._as_skill_names(skills)
        session._begin_call(deps)
        try:
            return await Loop(self._parts, session).run(messages, preload)
        finally:
            session._end_call()

    def stream(
        self,
        message: str | Message | Sequence[Message],
        *,
        session: Session | None = None,
        skills: Iterable[str] = (),
        deps: object = None,
    ) -> EventStream:
        """Like `call`, but yields the call's events: `async with agent.stream(...) as events`."""
        _check_session(session)
        preload = self._as_skill_names(skills)
        return EventStream(self._parts, _as_messages(message), session, preload, deps)

    async def __aenter__(self) -> Self:
        if self._entered is not None:
            raise ConfigurationError("This agent is already open. Enter it once, at start-up.")
        async with AsyncExitStack() as stack:
            for part in (self.model, *self._plugins):
                if isinstance(part, AbstractAsyncContextManager):
                    await stack.enter_async_context(part)
                elif hasattr(part, "aclose"):
                    stack.push_async_callback(part.aclose)
            self._entered = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop watchers; release connections, the embedded model and temporary folders."""
        stack, self._entered = self._entered, None
        if stack is None:
            stack = AsyncExitStack()
            for part in (self.model, *self._plugins):
                if hasattr(part, "aclose"):
                    stack.push_async_callback(part.aclose)
        await stack.aclose()

    def _as_skill_names(self, skills: Iterable[str]) -> list[str]:
        names = [skills] if isinstance(skills, str) else list(skills)
        if names and self._skill_box is None:
            raise ConfigurationError("skills= needs an agent with a skill_box.")
        return names


def _check_session(session: object) -> None:
    if not isinstance(session, Session | None):
        raise ConfigurationError(f"session is a Session, not a {type(session).__name__}.")


def _as_messages(message: str | Message | Sequence[Message]) -> list[Message]:
    if isinstance(message, str):
        if not message.strip():
            raise ConfigurationError("The message is empty.")
        return [Message("user", message)]
    messages: list[Any] = list(message) if isinstance(message, Sequence) else [message]
    if not messages or not all(isinstance(item, Message) for item in messages):
        raise ConfigurationError("A call takes a string, a Message or a list of Messages.")
    return messages
