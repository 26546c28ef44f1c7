"""The skills that one session may use, with everything that is derived from them built once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from agentskills._internal.text import name_list
from agentskills.bundle import AgentSkill, SkillSummary
from agentskills.errors import SkillNotFoundError
from agentskills.messages import Message, TextBlock
from agentskills.models import ListedSkill
from agentskills.registry._base import Release
from agentskills.repositories import AgentSkillRepository
from agentskills.skillbox._catalogue import as_listed, render_catalogue, render_search_usage
from agentskills.tools import Tool

_PINNED_SHARE = 0.75  # The rest of the budget is kept for each turn's matches.


class Budget(NamedTuple):
    chars: int
    pinned: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class SkillEntry:
    """One version of one skill. It is the same object for as long as the skill is unchanged.

    Attributes:
        release: The version's number and share, if the skill comes from a registry.
        is_reviewed: False for a draft that the model wrote and tries by itself.
    """

    summary: SkillSummary
    origin: AgentSkill | AgentSkillRepository
    xml: str
    is_listed: bool
    tenant: Hashable | None
    release: Release | None = None
    is_reviewed: bool = True

    @property
    def share(self) -> float:
        """Below 1 for a canary."""
        return self.release.share if self.release else 1


class Identity:
    """Stands for a library in its snapshots, which are then in no cycle, so are freed at once."""


class Edition:
    """The listed skills of one library at one moment: what search indexes."""

    def __init__(self, library: Hashable, entries: Iterable[SkillEntry]) -> None:
        self.library = library
        self.entries = [entry for entry in entries if entry.is_listed]


class View:
    """A set of skills: by name in `entries`, and those that the model loads by id in `listed`."""

    def __init__(
        self,
        entries: Mapping[str, SkillEntry],
        by_id: Mapping[str, SkillEntry],
        listed: Mapping[str, SkillEntry],
        chars: int,
        budget: Budget,
    ) -> None:
        self.entries, self.by_id, self.listed = entries, by_id, listed
        self.chars, self.budget = chars, budget
        self.pinned: list[SkillEntry] = []
        self.unfit_pins: list[SkillEntry] = []
        self.is_whole = chars <= budget.chars
        if self.is_whole:
            self.catalogue = render_catalogue(list(listed), [e.xml for e in listed.values()])
            self.is_whole = len(self.catalogue) <= budget.chars
        if not self.is_whole:
            self._pin()
            self.catalogue = render_search_usage([entry.xml for entry in self.pinned])
        self.room = budget.chars - len(self.catalogue)
        self._system: tuple[Message | None, Message] | None = None
        self._load_tool: Tool | None = None
        self.by_tenant: dict[Hashable, Overlay] = {}  # This under each tenant's own skills.

    @property
    def selections(self) -> Sequence[Selection]:
        """What it is made of."""
        raise NotImplementedError

    @property
    def hidden(self) -> Sequence[SkillEntry]:
        """The skills of its selections that it leaves out."""
        return ()

    def find(self, name_or_id: str) -> SkillEntry | None:
        return self.by_id.get(name_or_id) or self.entries.get(name_or_id)

    def not_found(self, key: str) -> SkillNotFoundError:
        names = name_list(self.entries)
        return SkillNotFoundError(f"There is no skill {key!r}. There are: {names}.")

    @cached_property
    def in_catalogue(self) -> list[ListedSkill]:
        entries = self.listed.values() if self.is_whole else self.pinned
        return as_listed(entry.summary for entry in entries)

    def with_catalogue(self, system: Message | None) -> Message:
        """Remembered, so that the message's encoding is too."""
        if self._system is None or self._system[0] is not system:
            base = system or Message("system", ())
            self._system = system, replace(base, content=(*base.content, TextBlock(self.catalogue)))
        return self._system[1]

    def load_tool(self, plain: Tool) -> Tool:
        if self._load_tool is None:
            self._load_tool = with_skill_ids(plain, list(self.listed))
        return self._load_tool

    def _pin(self) -> None:
        room = self.budget.chars * _PINNED_SHARE - len(render_search_usage([""]))
        for entry in dict.fromkeys(map(self.find, self.budget.pinned)):
            if entry and entry.is_listed:
                fits = len(entry.xml) < room
                room -= len(entry.xml) + 1 if fits else 0
                (self.pinned if fits else self.unfit_pins).append(entry)


class Selection(View):
    """Some or all of one edition's skills."""

    def __init__(self, entries: dict[str, SkillEntry], edition: Edition, budget: Budget) -> None:
        by_id = {entry.summary.skill_id: entry for entry in entries.values()}
        listed = {id: entry for id, entry in by_id.items() if entry.is_listed}
        super().__init__(entries, by_id, listed, _chars(listed.values()), budget)
        self.edition = edition

    @property
    def selections(self) -> Sequence[Selection]:
        return (self,)


class Overlay(View):
    """`base` without some names, and with `own` on top. Its cost does not depend on `base`.

    `own` is listed last. With `in_place`, each skill is listed where the one that it replaces was.
    """

    def __init__(
        self, base: View, without: Set[str], own: Selection | None = None, *, in_place: bool = False
    ) -> None:
        self.base, self.own = base, own
        self._gone = [base.entries[name] for name in without if name in base.entries]
        ids = {entry.summary.skill_id for entry in self._gone}
        super().__init__(
            _Layered(base.entries, without, own.entries if own else {}, in_place),
            _Layered(base.by_id, ids, own.by_id if own else {}, in_place),
            _Layered(base.listed, ids, own.listed if own else {}, in_place),
            base.chars - _chars(self._gone) + (own.chars if own else 0),
            base.budget,
        )

    @property
    def selections(self) -> Sequence[Selection]:
        return (*self.base.selections, self.own) if self.own else self.base.selections

    @property
    def hidden(self) -> Sequence[SkillEntry]:
        return (*self.base.hidden, *self._gone)


class _Layered(Mapping[str, SkillEntry]):
    def __init__(
        self,
        base: Mapping[str, SkillEntry],
        without: Set[str],
        top: Mapping[str, SkillEntry],
        in_place: bool,
    ) -> None:
        self._base, self._top = base, top
        self._in_place = {key for key in top if key in base} if in_place else set()
        self._covered = {key for key in (*without, *top) if key in base}

    def __getitem__(self, key: str) -> SkillEntry:
        is_on_top = key in self._top or key in self._covered
        return (self._top if is_on_top else self._base)[key]

    def __iter__(self) -> Iterator[str]:
        left_out = self._covered - self._in_place
        yield from (key for key in self._base if key not in left_out)
        yield from (key for key in self._top if key not in self._in_place)

    def __len__(self) -> int:
        return len(self._base) - len(self._covered) + len(self._top)


def with_versions(view: View, entries: Iterable[SkillEntry]) -> View:
    """With these in place of the skills of their names. An equal listing keeps the catalogue."""
    by_name = {entry.summary.name: entry for entry in entries}
    own = Selection(by_name, Edition(Identity(), by_name.values()), view.budget)
    return Overlay(view, by_name.keys(), own, in_place=True)


def with_skill_ids(load_tool: Tool, ids: list[str]) -> Tool:
    """Small models choose far better from an enum than from free text."""
    properties = dict(load_tool.parameters["properties"])
    properties["skillId"] = {**properties["skillId"], "enum": ids}
    return load_tool.with_parameters({**load_tool.parameters, "properties": properties})


def _chars(entries: Iterable[SkillEntry]) -> int:
    return sum([len(entry.xml) for entry in entries if entry.is_listed])
