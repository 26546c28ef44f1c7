"""A request's messages as they are sent, given how far its session has been compacted."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from agentskills.hooks._compaction import size
from agentskills.messages import Block, Message, TextBlock, ToolResultBlock
from agentskills.sessions import Session

SHRUNK_TOKENS = 100
_STATE_KEY = "agentskills.compaction"
_SUMMARY = (
    "The earlier part of this conversation was replaced by this summary:\n\n{}\n\n(End of it.)"
)


@dataclass(slots=True)
class Progress:
    """Counts of the history's first messages. They move in jumps, so prompt caches keep hitting."""

    summary: str = ""
    summarised: int = 0
    shrunk: int = 0
    last_id: str = ""  # Of the last message that was shrunk, to notice a history that was edited.

    @classmethod
    def of(cls, session: Session) -> Self:
        progress = cls(**session.plugin_state.get(_STATE_KEY, {}))
        last = session.messages[progress.shrunk - 1 : progress.shrunk]
        if last and last[0].id == progress.last_id:
            return progress
        session.plugin_state.pop(_STATE_KEY, None)
        return cls()

    def save(self, session: Session) -> None:
        self.shrunk = max(self.shrunk, self.summarised)
        self.last_id = session.messages[self.shrunk - 1].id
        session.plugin_state[_STATE_KEY] = asdict(self)


class Conversation:
    """The messages of one request, which hooks may have edited, against the session's history."""

    def __init__(
        self, messages: list[Message], session: Session, keep_whole: Collection[str]
    ) -> None:
        self._messages = messages
        self._keep_whole = keep_whole
        history = session.messages
        self._positions = {message.id: position for position, message in enumerate(history)}
        self._question = next((m.id for m in reversed(history) if m.role == "user"), None)
        # The latest message is never compacted, nor the call that it answers.
        self.newest = max(0, len(history) - (2 if history and history[-1].role == "tool" else 1))

    def render(self, progress: Progress) -> list[Message]:
        sent = []
        for message in self._messages:
            position = self._positions.get(message.id, self.newest)
            if position < progress.summarised and not self._must_stay(message):
                continue
            shrink = position < progress.shrunk and message.role == "tool"
            sent.append(self.cap_results(message, SHRUNK_TOKENS) if shrink else message)
        return _with_summary(sent, progress.summary) if progress.summary else sent

    def cut(self, progress: Progress, tokens: int) -> int:
        """Where the latest messages that fit in `tokens` begin: never at a result."""
        cut = self.newest
        for message in reversed(self.render(replace(progress, summary=""))):
            position = self._positions.get(message.id)
            if position is not None and position >= progress.summarised:
                tokens -= 0 if self._must_stay(message) else size.of_messages([message])
                if tokens < 0:
                    break
                if message.role != "tool":
                    cut = min(cut, position)
        return max(cut, progress.summarised)

    def between(self, start: int, end: int) -> list[tuple[int, Message]]:
        """With their positions, as the hooks left them: a summary must not undo a redaction."""
        placed = [(self._positions.get(message.id, -1), message) for message in self._messages]
        return [(at, message) for at, message in placed if start <= at < end]

    def fixed(self) -> list[Message]:
        """What no summary can replace."""
        return self.render(Progress(summarised=self.newest, shrunk=self.newest))

    def cap_results(self, message: Message, tokens: int) -> Message:
        blocks = [self._capped(block, tokens) for block in message.content]
        is_same = all(new is old for new, old in zip(blocks, message.content, strict=True))
        return message if is_same else replace(message, content=tuple(blocks))

    def is_kept_whole(self, block: Block) -> bool:
        return getattr(block, "id", None) in self._keep_whole

    def _capped(self, block: Block, tokens: int) -> Block:
        if not isinstance(block, ToolResultBlock) or self.is_kept_whole(block):
            return block
        if size.of_block(block) <= tokens:
            return block
        text = size.fit(block.text, tokens) or "(Images, which are no longer shown.)"
        return replace(block, content=(TextBlock(text),))

    def _must_stay(self, message: Message) -> bool:
        is_essential = message.role == "system" or message.id == self._question
        return is_essential or any(map(self.is_kept_whole, message.content))


def _with_summary(messages: Sequence[Message], summary: str) -> list[Message]:
    """In the user's role: it repeats what tools and users said, and has no more authority."""
    block = TextBlock(_SUMMARY.format(summary))
    at = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    head, rest = messages[:at], messages[at:]
    if rest and rest[0].role == "user":  # Some chat templates refuse two such turns in a row.
        return [*head, replace(rest[0], content=(block, *rest[0].content)), *rest[1:]]
    return [*head, Message("user", [block]), *rest]
