from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, cast

from agentskills import errors
from agentskills.agent import Reply
from agentskills.agent._output import OutputType
from agentskills.agent._reply import Output, with_output
from agentskills.messages import Message, Usage
from agentskills.runs._following import outlast
from agentskills.runs._records import RunKey
from agentskills.runs._updates import MODEL_ERROR_FIELDS, AnyUpdate, Update
from agentskills.sessions import ApprovalRequest
from agentskills.sessions._session import history_of

if TYPE_CHECKING:
    from agentskills.runs._runner import Runner

_CANCEL_SECONDS = 10


class Run(Generic[Output]):
    """A handle on a run, from `Runner.start` or `Runner.get`. Dropping it changes nothing."""

    def __init__(self, runner: Runner, key: RunKey, _output: OutputType | None = None) -> None:
        self._output = _output
        self._runner = runner
        self._key = key

    @property
    def id(self) -> str:
        """The `run_id` that the run was started with, or a generated one."""
        return self._key.id

    @property
    def session_id(self) -> str:
        """The id of the session that the run belongs to."""
        return self._key.session.id

    @property
    def user_id(self) -> str | None:
        """The id of the user who owns that session."""
        return self._key.session.user_id

    async def updates(self, after: int = 0) -> AsyncGenerator[AnyUpdate, None]:
        """The updates with a higher number: the stored ones, then live ones, up to the ending."""
        async with aclosing(self._batches(after)) as batches:
            async for batch in batches:
                for update in batch:
                    yield cast("AnyUpdate", update)

    async def result(self) -> Reply[Output]:
        """Wait for the ending. Raises the run's error, or `RunCancelledError`."""
        ending = await self._ending()
        if ending.kind != "finished":
            raise error_of(ending)
        resources, ids = self._runner._resources, ending.data["message_ids"]
        messages: tuple[Message, ...] = ()
        if ids:
            store = resources.records.store
            session = await outlast(store, partial(store.load, *self._key.session))
            messages = history_of(session).ending_in(ids[-1], len(ids))
        plain = Message("assistant", ending.text, name=resources.agent.name, id=ending.id)
        bill = ending.data["usage_by_model"]
        reply: Reply[Any] = Reply(
            next((message for message in messages if message.id == ending.id), plain),
            messages,
            sum((Usage(**used)._used_by(name) for name, used in bill.items()), Usage()),
            ending.data["stop_reason"],
            tuple(ApprovalRequest(**request) for request in ending.data["pending"]),
        )
        if self._output:
            return with_output(reply, self._output.parse)
        is_typed = "output" in ending.data or "output_missing" in ending.data
        return with_output(reply, lambda _: _output_in(ending)) if is_typed else reply

    async def cancel(self) -> None:
        """End the run, wherever it is. Waits up to ten seconds for that; the wish stands anyway."""
        if await self._runner._cancel(self._key):
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self._ending()

    def __repr__(self) -> str:
        return f"<Run {self.id} of session {self.session_id}>"

    def _batches(self, after: int = 0) -> AsyncGenerator[list[Update], None]:
        resources = self._runner._resources
        return resources.followers.follow(resources.records, self._key, after)

    async def _ending(self) -> Update:
        records = self._runner._resources.records
        updates = await outlast(records.store, partial(records.updates, self._key, -1))
        if not (updates and updates[-1].is_last):
            async for batch in self._batches(updates[-1].number if updates else 0):
                updates = batch
        return updates[-1]


def error_of(ending: Update) -> errors.AgentSkillsError:
    """What a run that failed or was cancelled raises, in whichever process asks."""
    if ending.kind == "cancelled":
        return errors.RunCancelledError(ending.text)
    kind: type[errors.AgentSkillsError] = getattr(errors, ending.data["error"], errors.RunError)
    details = {name: ending.data[name] for name in MODEL_ERROR_FIELDS if name in ending.data}
    return kind(ending.text, **details)


def _output_in(ending: Update) -> Any:
    if "output" not in ending.data:
        raise errors.OutputError("It does not fit the run's schema.")
    return ending.data["output"]
