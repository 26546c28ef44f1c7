"""The !`command` placeholders of Claude Code, which become the commands' output at a load."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from agentskills._internal.text import clip
from agentskills.bundle import AgentSkill
from agentskills.bundle._paths import is_skill_file
from agentskills.bus import EventBus, Priority
from agentskills.events import PostActingEvent, PreActingEvent, PreCallEvent, PreReasoningEvent
from agentskills.messages import TextBlock, ToolResult
from agentskills.sessions import Session
from agentskills.sessions._session import ledger_of
from agentskills.skillbox._arguments import arguments_of, command_with_arguments, with_arguments
from agentskills.skillbox._pages import heading_of
from agentskills.tools._builtin_names import LOAD_TOOL, SHELL_TOOL
from agentskills.tools._shell_result import read_shell_result

if TYPE_CHECKING:
    from agentskills.skillbox._box import SkillBox

# In `plugin_state`: for each active skill, from each placeholder to the text that replaces it.
_OUTPUTS = "agentskills.outputs"
_COMMAND = re.compile(
    r"^```! *\n(?P<block>(?s:.+?))\n```|(?<!\S)!`(?P<line>[^`\n]+)`", re.MULTILINE
)
_MAX_COMMANDS, _OUTPUT_CHARS, _TIMEOUT_SECONDS = 10, 8000, 120


class SkillCommands:
    """Each command is a call of the shell tool, and passes the same hooks as the model's own."""

    def __init__(self, box: "SkillBox") -> None:
        self._box = box

    def register(self, bus: EventBus) -> None:
        bus.subscribe(PreCallEvent, self._note_preloads, Priority.LOAD_SKILLS + 1)
        # Commands wait for the first request: until then, a hook may still turn the call away.
        bus.subscribe(PreReasoningEvent, self._run_for_preloads, Priority.SHOW_SKILLS - 1)
        bus.subscribe(PreActingEvent, self._forget_before_load, Priority.LAST)
        bus.subscribe(PostActingEvent, self._run_for_load, Priority.EARLY)

    def _note_preloads(self, event: PreCallEvent) -> None:
        session = event.session
        # A trial of "name@4" is active under its bare name.
        session.call_state[self] = [*event.skills, *(id.rpartition("@")[0] for id in event.skills)]
        if outputs := session.plugin_state.get(_OUTPUTS):
            for name in outputs.keys() - {skill.name for skill in self._box.active_skills(session)}:
                del outputs[name]

    async def _run_for_preloads(self, event: PreReasoningEvent) -> None:
        session = event.session
        if event.recheck or not (ids := session.call_state.pop(self, None)):
            return
        for summary in self._box.active_skills(session):
            if summary.name in ids or summary.skill_id in ids:
                session.plugin_state.get(_OUTPUTS, {}).pop(summary.name, None)
                await _run_commands(await self._box.get_skill(summary.skill_id, session), session)

    def _forget_before_load(self, event: PreActingEvent) -> None:
        """A skill that is loaded again gets fresh output, not "its instructions are above"."""
        arguments = event.validated() if event.tool_call.name == LOAD_TOOL else None
        if not arguments or event.denial or event.sub_agent:
            return
        if is_skill_file(arguments.get("path", "SKILL.md")) and arguments.get("page", 1) == 1:
            for skill in self._box.active_skills(event.session):
                if arguments["skillId"].strip() in (skill.name, skill.skill_id):
                    event.session.plugin_state.get(_OUTPUTS, {}).pop(skill.name, None)

    async def _run_for_load(self, event: PostActingEvent) -> None:
        session, result = event.session, event.result
        if event.tool_call.name != LOAD_TOOL or result.is_error:
            return
        page, *rest = result.content
        for summary in self._box.active_skills(session):
            if isinstance(page, TextBlock) and page.text.startswith(heading_of(summary)):
                skill = await self._box.get_skill(summary.skill_id, session)
                outputs = await _run_commands(skill, session)
                event.result = ToolResult([replace(page, text=_filled(page.text, outputs)), *rest])


def with_outputs(text: str, name: str, session: Session) -> str:
    outputs = session.plugin_state.get(_OUTPUTS)
    return _filled(text, outputs.get(name, {})) if outputs else text


def _filled(text: str, outputs: Mapping[str, str]) -> str:
    """In one pass, so that an output is never taken for a placeholder."""
    if not outputs:
        return text
    known = "|".join(map(re.escape, outputs))
    return re.sub(rf"(?<!\S)(?:{known})", lambda found: outputs[found[0]], text)


async def _run_commands(skill: AgentSkill, session: Session) -> dict[str, str]:
    """Run the commands that have no output yet. Only the skill's own text can hold a command."""
    run, arguments = ledger_of(session).active, arguments_of(skill.name, session)
    known, outputs = session.plugin_state.get(_OUTPUTS, {}).get(skill.name, {}), {}
    for found in islice(_COMMAND.finditer(skill.skill_content), _MAX_COMMANDS):
        placeholder, command = found[0], found["block"] or found["line"]
        if arguments is not None:
            placeholder = with_arguments(placeholder, skill, arguments)
            command = command_with_arguments(command, skill, arguments)
        if run and placeholder not in known and placeholder not in outputs:
            given = {"command": command, "timeout": _TIMEOUT_SECONDS}
            if result := await run.call_tool(SHELL_TOOL, given):
                outputs[placeholder] = _as_text(placeholder, result)
    if outputs:
        session.plugin_state.setdefault(_OUTPUTS, {})[skill.name] = known | outputs
    return outputs


def _as_text(placeholder: str, result: ToolResult) -> str:
    ran = read_shell_result(result.text)
    output = clip(ran.output if ran else result.text, _OUTPUT_CHARS)
    if not result.is_error:
        return output
    problem = f"{ran.ending}\n{output}".strip() if ran else output
    return f"{placeholder} [This command failed: {problem}]"
