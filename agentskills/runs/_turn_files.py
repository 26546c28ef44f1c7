"""The files of a served turn: those that come with its question, and those that its tools make."""

import os
import re
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any, cast

from agentskills import events
from agentskills.agent import ReActAgent
from agentskills.bus import EventBus, Priority
from agentskills.errors import WorkspaceError
from agentskills.runs._notes import note
from agentskills.runs._uploads import Upload, Uploads
from agentskills.runs._versions import BASED_ON
from agentskills.sessions import Session, SessionKey
from agentskills.tools._builtin_names import HOOKS_CALL, SHELL_TOOL

if TYPE_CHECKING:
    from agentskills.execution._workspace import SessionWorkspace

# Keys of a question's metadata.
SENT_AT = "sent_at"  # Only a server's questions have it.
ATTACHED = "attached"  # For each attachment: its name, its uploads, and whether it may replace.

_RECORDS_FILES = "agentskills.records_files"  # In `run_state`, to last through pauses.
_MAX_FILES = 200
_QUICK_TO_LIST = 2000
_BY_PRODUCTS = re.compile(r"(^|/)(\.[^/]*|node_modules|__pycache__)/")


def worth_showing(statuses: dict[str, os.stat_result]) -> list[str]:
    """What a person would look for: the latest paths first, and no tool's own folders."""
    wanted = [path for path in statuses if not _BY_PRODUCTS.search(path)]
    return sorted(wanted, key=lambda path: -statuses[path].st_mtime)[:_MAX_FILES]


@dataclass(slots=True)
class _Changes:
    first_tool_call: str
    before: dict[str, int]
    recorded: list[str]
    is_due: bool = True


class TurnFilesHook:
    def __init__(self, agent: ReActAgent) -> None:
        self._agent = agent

    def register(self, bus: EventBus) -> None:
        # Hooks in between may build the question anew, or turn the call away.
        bus.subscribe(events.PreCallEvent, self._read_question, Priority.FIRST)
        bus.subscribe(events.PreCallEvent, self._deliver, Priority.SAVE)
        bus.subscribe(events.PostCallEvent, self._drop_uploads, observer=True)
        if self._agent.skill_box:
            bus.subscribe(events.PreActingEvent, self._look_before, observer=True)
            for kind in (events.PreReasoningEvent, events.PostCallEvent, events.ErrorEvent):
                bus.subscribe(kind, self._record, observer=True)

    def _read_question(self, event: events.PreCallEvent) -> None:
        if event.messages and SENT_AT in (metadata := event.messages[-1].metadata):
            event.session.call_state[ATTACHED] = metadata.get(ATTACHED)
            # Looking at a workspace costs, so not where files are neither likely nor shown.
            is_wanted = BASED_ON in metadata or SHELL_TOOL in self._agent.toolkit
            if self._agent.skill_box and is_wanted:
                event.session.run_state[_RECORDS_FILES] = True

    async def _deliver(self, event: events.PreCallEvent) -> None:
        session = event.session
        attached = session.call_state.pop(ATTACHED, None)
        if not attached or event.stop_text is not None:
            return
        uploads = self._uploads(session)
        waiting = await uploads.all()
        if files := [each for each in attached if "file" in each]:
            workspace = await self._workspace(session)
            sizes = await workspace.sizes()
            for name, upload in await _to_write(files, waiting, uploads, workspace, sizes):
                await workspace.write(name, uploads.stream(upload))
        used = {each.get(role) for each in attached for role in ("file", "content")}
        session.call_state[Upload] = [upload for id, upload in waiting.items() if id in used]

    async def _drop_uploads(self, event: events.PostCallEvent) -> None:
        """Delete the uploads.

        Not sooner, since a question that the model fails on is sent again with the same uploads.
        """
        for upload in event.session.call_state.get(Upload, ()):
            await self._uploads(event.session).remove(upload)

    async def _look_before(self, event: events.PreActingEvent) -> None:
        session = event.session
        if changes := session.call_state.get(_Changes):
            changes.is_due = True
        elif _RECORDS_FILES in session.run_state and not event.tool_call.id.startswith(HOOKS_CALL):
            statuses = await (await self._workspace(session)).statuses()
            before = {path: _state(status) for path, status in statuses.items()}
            session.call_state[_Changes] = _Changes(event.tool_call.id, before, [])

    async def _record(self, event: events.Event) -> None:
        """Record the turn's files.

        This happens after each step, so that a crash loses little, but in a large workspace only at
        the end.
        """
        session, store = event.session, self._agent.store
        changes: _Changes | None = session.call_state.get(_Changes)
        if not (changes and changes.is_due and store and store.has_logs):
            return
        if isinstance(event, events.PreReasoningEvent) and len(changes.before) > _QUICK_TO_LIST:
            return
        changes.is_due = False
        now = await (await self._workspace(session)).statuses()
        paths = worth_showing({p: s for p, s in now.items() if changes.before.get(p) != _state(s)})
        if paths != changes.recorded:
            entry = note("files", changes.first_tool_call, paths)
            await store.write(_key(session), [entry], fence=session.fence)
            changes.recorded = paths

    def _uploads(self, session: Session) -> Uploads:
        assert self._agent.store is not None
        return Uploads(self._agent.store, _key(session))

    async def _workspace(self, session: Session) -> "SessionWorkspace":
        assert self._agent.skill_box is not None
        return cast("SessionWorkspace", await self._agent.skill_box.workspace(session))


async def _to_write(
    files: list[dict[str, Any]],
    waiting: dict[int, Upload],
    uploads: Uploads,
    workspace: "SessionWorkspace",
    sizes: dict[str, int],
) -> list[tuple[str, Upload]]:
    """Checks all of a question's files, so that a refusal leaves the workspace as it was."""
    writes = []
    for each in files:
        name, upload = each["name"], waiting.get(each["file"])
        if upload is None:
            if name not in sizes:  # Else a try that crashed has delivered it.
                raise WorkspaceError(f"The upload of {name} has expired. Attach it again.")
        elif name not in sizes or each.get("replace"):
            writes.append((name, upload))
        elif sizes[name] != upload.size or await _differs(workspace, name, uploads, upload):
            raise WorkspaceError(f"This conversation already has another file named {name}.")
    return writes


async def _differs(
    workspace: "SessionWorkspace", name: str, uploads: Uploads, upload: Upload
) -> bool:
    stored, uploaded = sha256(), sha256()
    async with aclosing(workspace.stream(name)) as pieces:
        async for piece in pieces:
            stored.update(piece)
    async for piece in uploads.stream(upload):
        uploaded.update(piece)
    return stored.digest() != uploaded.digest()


def _state(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_ctime_ns))


def _key(session: Session) -> SessionKey:
    return SessionKey(session.id, session.user_id)
