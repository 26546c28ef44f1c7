"""The skills of a box at one moment, and the part of them that one session may use."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from agentskills.bundle import AgentSkill, Diagnostic, SkillSummary
from agentskills.messages import Message, TextBlock
from agentskills.repositories import AgentSkillRepository
from agentskills.skillbox._catalogue import render_catalogue
from agentskills.skillbox._search import SearchIndex
from agentskills.tools import Tool

GROUP_PREFIX = "skill:"
_MAX_CACHED_VIEWS = 64


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """One version of one skill. It is the same object for as long as the skill is unchanged."""

    summary: SkillSummary
    origin: AgentSkill | AgentSkillRepository
    xml: str


class View:
    """A set of skills, with everything that is derived from it built once."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self._by_id = {entry.summary.skill_id: entry for entry in entries.values()}
        listed = {id: entry for id, entry in self._by_id.items() if entry.summary.model_invocable}
        self.listed_ids = list(listed)
        self.catalogue = render_catalogue(self.listed_ids, [entry.xml for entry in listed.values()])
        self._system: tuple[Message | None, Message] | None = None
        self._load_tool: Tool | None = None

    def find(self, name_or_id: str) -> Entry | None:
        return self._by_id.get(name_or_id) or self.entries.get(name_or_id)

    def with_catalogue(self, system: Message | None) -> Message:
        """Remembered, so that the message's encoding is too."""
        if self._system is None or self._system[0] is not system:
            base = system or Message("system", ())
            self._system = system, replace(base, content=(*base.content, TextBlock(self.catalogue)))
        return self._system[1]

    def load_tool(self, plain: Tool) -> Tool:
        if self._load_tool is None:
            self._load_tool = with_skill_ids(plain, self.listed_ids)
        return self._load_tool


def with_skill_ids(load_tool: Tool, ids: list[str]) -> Tool:
    """Small models choose far better from an enum than from free text."""
    properties = dict(load_tool.parameters["properties"])
    properties["skillId"] = {**properties["skillId"], "enum": ids}
    return load_tool.with_parameters({**load_tool.parameters, "properties": properties})


class Snapshot:
    def __init__(self, layers: Iterable[Iterable[Entry]]) -> None:
        """A later layer overrides an earlier one."""
        entries: dict[str, Entry] = {}
        self.diagnostics: list[Diagnostic] = []
        for layer in layers:
            for entry in layer:
                if hidden := entries.get(name := entry.summary.name):
                    cause = (
                        f"{name} from {_origin(entry)} overrides the one from {_origin(hidden)}."
                    )
                    self.diagnostics.append(Diagnostic(cause))
                entries[name] = entry
        self.everything = View({name: entries[name] for name in sorted(entries)})
        self.search_index = SearchIndex(
            [entry.summary for entry in self.everything.entries.values()]
        )
        self._views: OrderedDict[tuple[str, ...], View] = OrderedDict()

    def keys_that_find(self, entry: Entry) -> list[str]:
        """Its id, and its name unless that is another skill's id."""
        keys = (entry.summary.skill_id, entry.summary.name)
        return [key for key in keys if self.everything.find(key) is entry]

    def tool_groups(self, entry: Entry) -> list[str]:
        """Tools that were bound before the repositories were read may be under the id."""
        name, id = entry.summary.name, entry.summary.skill_id
        return [
            GROUP_PREFIX + key for key in ([name] if id in self.everything.entries else [name, id])
        ]

    def view_of(self, names: tuple[str, ...]) -> View:
        """Sessions with the same rights share one view."""
        entries = self.everything.entries
        if len(names) == len(entries):
            return self.everything
        view = self._views.pop(names, None) or View({name: entries[name] for name in names})
        self._views[names] = view
        if len(self._views) > _MAX_CACHED_VIEWS:
            self._views.popitem(last=False)
        return view


def _origin(entry: Entry) -> str:
    return "register_skill" if isinstance(entry.origin, AgentSkill) else repr(entry.origin)
