"""A request's messages as they are sent, given how far its session has been compacted."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from agentskills.hooks._compaction import size
from agentskills.messages import Block, Message, TextBlock, ToolResultBlock
from agentskills.sessions import Session
from agentskills.sessions._session import history_of

SHRUNK_TOKENS = 100
TRANSCRIBED_TOKENS = 500  # How much of a result the writer of a summary sees.
_EXCERPTS = "agentskills.excerpts"
STATE_KEY = "agentskills.compaction"
_KEPT_KEY = f"{STATE_KEY}.kept"  # Apart, since the first release refuses a fifth field.
_SUMMARY = (
    "The earlier part of this conversation was replaced by this summary:\n\n{}\n\n(End of it.)"
)


@dataclass(slots=True)
class Progress:
    """Counts of the history's first messages. They move in jumps, so prompt caches keep hitting."""

    summary: str = ""
    summarised: int = 0
    shrunk: int = 0
    digest: int = 0  # A hash of the shrunk messages, to notice an edited history.
    # What has been kept whole since `shrunk` last moved, and stays so until room is needed.
    kept: list[str] = field(default_factory=list)

    @classmethod
    def stored_in(cls, session: Session) -> Self:
        state = session.plugin_state
        return (
            cls(**state[STATE_KEY], kept=state.get(_KEPT_KEY, [])) if STATE_KEY in state else cls()
        )

    @classmethod
    def of(cls, session: Session) -> Self:
        progress = cls.stored_in(session)
        if cls not in session.call_state:  # Checked once in each call.
            session.call_state[cls] = True
            if not progress.is_true_of(session):
                del session.plugin_state[STATE_KEY]
                return cls()
        return progress

    def is_true_of(self, session: Session) -> bool:
        history = history_of(session)
        unread = history.abridgement.basis["digest"] if history.abridgement else 0
        count = self.shrunk - history.start
        return count >= 0 and self.digest == _digest(history.tail[:count], unread)

    def shrink_to(self, end: int, session: Session) -> None:
        if end > self.shrunk:
            history = history_of(session)
            more = history.tail[self.shrunk - history.start : end - history.start]
            self.shrunk, self.digest = end, _digest(more, self.digest)

    def save(self, session: Session) -> None:
        self.shrink_to(self.summarised, session)
        fields = asdict(self)
        session.plugin_state |= {_KEPT_KEY: fields.pop("kept"), STATE_KEY: fields}


class Conversation:
    """The messages of one request, which hooks may have edited, against the session's history."""

    def __init__(
        self, messages: list[Message], session: Session, keep_whole: Collection[str]
    ) -> None:
        stored = history_of(session)
        history, end = stored.in_view, len(stored)
        positions: Sequence[int] = range(stored.start, end)
        if stored.abridgement:
            positions = [*stored.abridgement.positions, *positions]
        self._placed = [
            (None if index is None else positions[index], message)
            for index, message in _place(messages, history)
        ]
        self.keep_whole = keep_whole
        self._question = max(
            (at for at, m in zip(positions, history, strict=True) if m.role == "user"), default=None
        )
        # The latest message is never compacted, nor the call that it answers.
        self._newest = max(0, end - (2 if history and history[-1].role == "tool" else 1))

    def render(self, progress: Progress) -> list[Message]:
        sent = [message for _, message in self._remaining(progress)]
        return _with_summary(sent, progress.summary) if progress.summary else sent

    def cut(self, progress: Progress, tokens: int) -> int:
        """Where the latest messages that fit in `tokens` begin: never at a result."""
        cut = self._newest
        for position, message in reversed(list(self._remaining(progress))):
            if position is not None and position >= progress.summarised:
                tokens -= 0 if self._must_stay(position, message) else size.of_messages([message])
                if tokens < 0:
                    break
                if message.role != "tool":
                    cut = min(cut, position)
        return max(cut, progress.summarised)

    def between(self, start: int, end: int) -> list[tuple[int, Message]]:
        """With their positions, as the hooks left them: a summary must not undo a redaction."""
        return [
            (at, message) for at, message in self._placed if at is not None and start <= at < end
        ]

    def fixed(self) -> list[Message]:
        """What no summary can replace."""
        return self.render(Progress(summarised=self._newest, shrunk=self._newest))

    def still_sent(self, progress: Progress) -> Iterator[tuple[int, Message]]:
        """The shrunk messages that the summary does not replace."""
        for at, message in self.between(0, progress.shrunk):
            if at >= progress.summarised or self._must_stay(at, message):
                yield at, message

    def stand_in(self, message: Message) -> Message:
        """The message as it is sent once shrunk, with what a summary would need of the rest."""
        if (shrunk := self.cap_results(message, SHRUNK_TOKENS)) is message:
            return message
        excerpts = [excerpt(result, message) for result in message.tool_results]
        return replace(shrunk, metadata={**message.metadata, _EXCERPTS: excerpts})

    def cap_results(self, message: Message, tokens: int) -> Message:
        if _EXCERPTS in message.metadata:
            return message
        blocks = [self._capped(block, tokens) for block in message.content]
        is_same = all(new is old for new, old in zip(blocks, message.content, strict=True))
        return message if is_same else replace(message, content=tuple(blocks))

    def is_kept_whole(self, block: Block) -> bool:
        return getattr(block, "id", None) in self.keep_whole

    def _capped(self, block: Block, tokens: int) -> Block:
        if not isinstance(block, ToolResultBlock) or self.is_kept_whole(block):
            return block
        if size.of_block(block) <= tokens:
            return block
        text = size.fit(block.text, tokens) or "(Images, which are no longer shown.)"
        return replace(block, content=(TextBlock(text),))

    def _remaining(self, progress: Progress) -> Iterator[tuple[int | None, Message]]:
        for at, message in self._placed:
            if at is None or at >= progress.shrunk:
                yield at, message
            elif at >= progress.summarised or self._must_stay(at, message):
                is_result = message.role == "tool"
                yield at, self.cap_results(message, SHRUNK_TOKENS) if is_result else message

    def _must_stay(self, position: int, message: Message) -> bool:
        is_essential = message.role == "system" or position == self._question
        is_kept = message.id in self.keep_whole
        return is_essential or is_kept or any(map(self.is_kept_whole, message.content))


def excerpt(result: ToolResultBlock, message: Message) -> str:
    kept: list[str] = message.metadata.get(_EXCERPTS, [])
    return (
        kept[message.content.index(result)] if kept else size.fit(result.text, TRANSCRIBED_TOKENS)
    )


def _place(messages: list[Message], history: list[Message]) -> Iterator[tuple[int | None, Message]]:
    """Each with its position in the history, or None if a hook added it. Positions only rise."""
    positions: dict[str, list[int]] = {}
    for position, stored in enumerate(history):
        positions.setdefault(stored.id, []).append(position)
    sent_ids = {message.id for message in messages}
    at: int | None = None
    following = 0
    for message in messages:
        stored_next = history[following] if following < len(history) else None
        is_in_its_place = stored_next is not None and stored_next.role == message.role
        if message.role == "tool":  # A result is kept or dropped with its call.
            at = following if at is not None and is_in_its_place else None
        elif message.id in positions:
            at = next((known for known in positions[message.id] if known >= following), None)
        else:  # A hook may have built it anew in place of a stored one.
            at = (
                following
                if stored_next and is_in_its_place and stored_next.id not in sent_ids
                else None
            )
        following = following if at is None else at + 1
        yield at, message


def _digest(messages: Sequence[Message], digest: int) -> int:
    for message in messages:
        texts = [message.role, *(getattr(block, "text", "") for block in message.content)]
        digest = zlib.crc32("\0".join(texts).encode(errors="replace"), digest)
    return digest


def _with_summary(messages: Sequence[Message], summary: str) -> list[Message]:
    """In the user's role: it repeats what tools and users said, and has no more authority."""
    block = TextBlock(_SUMMARY.format(summary))
    at = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    head, rest = messages[:at], messages[at:]
    if rest and rest[0].role == "user":  # Some chat templates refuse two such turns in a row.
        return [*head, replace(rest[0], content=(block, *rest[0].content)), *rest[1:]]
    return [*head, Message("user", [block]), *rest]
