"""One try at a detached run, under its session's claim."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from agentskills import errors
from agentskills._internal.concurrency import cancel_and_join, uninterrupted
from agentskills.agent import ReActAgent
from agentskills.agent._agent import parts_of
from agentskills.models._outage import Outages
from agentskills.models._outage_retry import OutageRetry, current_outage_retry, may_pass
from agentskills.runs._deps import BuildDeps, rebuild
from agentskills.runs._following import Followers, outlast
from agentskills.runs._narrator import Narrator, unfinished_texts
from agentskills.runs._outbox import Outbox
from agentskills.runs._perform import CANCELLED, perform
from agentskills.runs._records import OpenRun, RunRecords
from agentskills.runs._request import RunRequest
from agentskills.runs._updates import MODEL_ERROR_FIELDS, Draft, Update
from agentskills.sessions import Session
from agentskills.sessions._claim import ClaimLostError
from agentskills.sessions._session import history_of, keep_cut_off, ledger_of

_logger = logging.getLogger("agentskills")
_MAX_OUTPUT_CHARS = 256 * 1024
# The kinds of update whose content the session stores too.
_FACTS = frozenset({"message", "tool_call", "tool_result", "skill"})
_EXPECTED = (errors.ModelError, errors.RunError, errors.ApprovalError, errors.SessionChangedError)


@dataclass(frozen=True, slots=True)
class RunnerResources:
    """What all the attempts of one runner share."""

    agent: ReActAgent
    records: RunRecords
    followers: Followers
    build_deps: BuildDeps | None
    max_tries: int
    outages: Outages


class Attempt:
    """One try at a run.

    Cancelling its task leaves the run for another try, and `cancel_run` ends the run for good.

    Args:
        fresh: The request of a run that was stored just now, which saves reading it back.
    """

    def __init__(
        self, resources: RunnerResources, run: OpenRun, deps: object, fresh: RunRequest | None
    ) -> None:
        self._resources = resources
        self._run = run
        self._deps = deps
        self._fresh = fresh
        self._session: Session | None = None
        self._work: asyncio.Task[Draft | None] | None = None
        self._is_cancelled = False
        self._first_number = 0  # The number of this try's first update, once that is stored.
        self._write_failure: Exception | None = None

    @property
    def is_acting(self) -> bool:
        """Whether stopping now could leave a tool's outcome unknown."""
        return bool(self._session and ledger_of(self._session).batch)

    def cancel_run(self) -> None:
        if self._work and not self._is_cancelled:
            self._work.cancel()
        self._is_cancelled = True

    async def make(self) -> bool:
        """Returns whether the run has ended. Raises `SessionBusyError` and `SessionStoreError`."""
        records, key = self._resources.records, self._run.key
        try:
            with self._resources.followers.feeding(key):
                return await self._make()
        except ClaimLostError:
            self._session = None
            if self._first_number:
                await outlast(records.store, partial(records.excuse, key, self._first_number))
            raise

    async def _make(self) -> bool:
        records, key, request = self._resources.records, self._run.key, self._fresh
        earlier: list[Update] = []
        async with parts_of(self._resources.agent).claim(*key.session) as session:
            if request is None:
                stored, earlier = await records.get(key), await records.updates(key)
                if stored is None or (earlier and earlier[-1].is_last):
                    return True
                self._is_cancelled |= stored.is_cancelled
                request = RunRequest.decode(stored.request_text)
            self._session = session
            outbox = Outbox(self._write, earlier[-1].number if earlier else 0)
            async with outbox:
                ending = await self._carry_out(session, request, earlier, outbox)
        if self._write_failure:
            raise self._write_failure
        if ending is None:
            return False
        # After the claim, so that whoever sees the ending finds the session saved and free.
        last = outbox.take(ending)
        end = partial(records.end, self._run, request.fingerprint, last)
        if has_ended := await outlast(records.store, end):
            self._resources.followers.notify(key, last)
        return has_ended

    async def _carry_out(
        self, session: Session, request: RunRequest, earlier: list[Update], outbox: Outbox
    ) -> Draft | None:
        tries = (
            _fruitless_tries(earlier, await self._resources.records.excused(self._run.key))
            if earlier
            else 0
        )
        if self._is_cancelled or tries >= self._resources.max_tries:
            for id, text in unfinished_texts(earlier).items():
                if text and all(kept.id != id for kept in session.cut_off):
                    keep_cut_off(session, id, text)
            gave_up = errors.RunError(f"The run was cut off {tries} times at the same point.")
            return CANCELLED if self._is_cancelled else _failed(gave_up)
        history, name = history_of(session), request.name(self._run.key.id)
        is_forgotten = ledger_of(session).status_of(name, history) == "new"
        if is_forgotten and any(update.kind in ("tool_call", "tool_result") for update in earlier):
            # Later runs have overtaken this one. Restarting it would repeat its tools.
            return CANCELLED

        narrator = Narrator(
            outbox, parts_of(self._resources.agent).max_iters, earlier, _MAX_OUTPUT_CHARS
        )
        narrator.start()
        dropped = narrator.drop_unfinished(history.tail)
        session.cut_off = [kept for kept in session.cut_off if kept.id not in dropped]
        await outbox.flush()  # The try is counted before it can bring the process down.
        self._first_number = earlier[-1].number + 1 if earlier else 1
        if self._is_cancelled:
            return CANCELLED
        may_repeat = tries + 1 < self._resources.max_tries
        retry = None
        if self._resources.outages.seconds:
            until = earlier[-1].data["until"] if earlier and earlier[-1].kind == "waiting" else None
            retry = OutageRetry(
                self._resources.outages, self._run.key, narrator.tell_waiting, until
            )
        self._work = asyncio.create_task(
            self._perform(session, request, narrator, outbox, retry, may_repeat)
        )
        try:
            await asyncio.wait([self._work])
        finally:
            await cancel_and_join([self._work])
        ending = CANCELLED if self._work.cancelled() else self._work.result()
        if ending is None:
            await outbox.flush()
        return ending

    async def _perform(
        self,
        session: Session,
        request: RunRequest,
        narrator: Narrator,
        outbox: Outbox,
        retry: OutageRetry | None,
        may_repeat: bool,
    ) -> Draft | None:
        resources, deps = self._resources, self._deps
        current_outage_retry.set(retry)  # For this task, and those that it starts.
        try:
            # A server accepted the run, so its files are where a server puts them.
            if request.deps_use == "possible" and resources.agent.skill_box:
                resources.agent.skill_box.require_separate_workspaces()
            name = request.name(self._run.key.id)
            if ledger_of(session).status_of(name, history_of(session)) == "new":
                request.apply_to(session)  # Only once, since hooks may change the metadata.
            if deps is None:
                deps = await rebuild(resources.build_deps, request.deps_use, session)
            # Pending updates go into the same commit as the changes that they report.
            commit = partial(outbox.flush, partial(self._write, with_session=True))
            return await perform(
                resources.agent, session, self._run.key.id, request, deps, narrator, commit
            )
        except Exception as error:
            if error is self._write_failure:
                raise
            # A model repeats a request itself, but only until it has begun to answer.
            if isinstance(error, errors.ModelError) and error.retryable and narrator.is_writing:
                if retry and may_pass(error):
                    may_repeat = retry.goes_on(error)
                if may_repeat:
                    _logger.warning("A run's request is made again: %s", error)
                    return None
            return _failed(error)

    async def _write(self, updates: list[Update], *, with_session: bool = False) -> None:
        await uninterrupted(self._write_whole(updates, with_session))

    async def _write_whole(self, updates: list[Update], with_session: bool) -> None:
        """Whatever an update says has happened is stored with it, or before it."""
        records, key, session = self._resources.records, self._run.key, self._session
        writer = session and ledger_of(session).writer
        assert writer
        if self._write_failure:  # Nothing may follow a batch that is missing.
            raise self._write_failure
        entries = [records.batch(key, updates)] if updates else []
        try:
            if with_session or any(update.kind in _FACTS for update in updates):
                await writer.save(*entries)
            else:
                await writer.write(*entries)
        except Exception as error:
            self._write_failure = error
            raise
        if updates:
            self._resources.followers.notify(key, updates)


def _fruitless_tries(earlier: Sequence[Update], excused: Collection[int]) -> int:
    """The tries since the run last made progress. A long run may outlive many workers.

    A try that ended while it waited for the provider does not count, nor one that is excused.
    """
    last_kinds: dict[int, str] = {}
    first = 0
    for update in earlier:
        if update.kind in ("started", "resumed"):
            first = update.number
        elif update.kind in ("message", "tool_result"):
            last_kinds.clear()
        last_kinds[first] = update.kind
    return sum(kind != "waiting" and n not in excused for n, kind in last_kinds.items())


def _failed(error: Exception) -> Draft:
    is_expected = isinstance(error, _EXPECTED)
    _logger.error("A run failed: %s", error, exc_info=None if is_expected else error)
    ours = [kind.__name__ for kind in type(error).__mro__ if kind.__name__ in errors.__all__]
    if not ours:
        return "failed", "", f"{type(error).__name__}: {error}", {"error": "RunError"}
    data: dict[str, object] = {"error": ours[ours[0] == "MissingExtraError"]}
    if isinstance(error, errors.ModelError):
        data |= {name: getattr(error, name) for name in MODEL_ERROR_FIELDS}
    return "failed", "", str(error), data
