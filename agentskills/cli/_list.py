import json
import sys
from dataclasses import asdict

from agentskills.bundle import SkillSummary
from agentskills.cli import _store
from agentskills.cli._terminal import note, plain, stderr
from agentskills.repositories import AgentSkillRepository


def list_skills(
    address: _store.Address = ".", as_json: _store.Json = False, encoding: _store.Encoding = None
) -> None:
    """List the skills in a repository."""

    async def read(repository: AgentSkillRepository) -> list[SkillSummary]:
        with stderr.status("Reading the repository"):
            summaries = await repository.list_summaries()
        _store.report_skipped(repository)
        return summaries

    summaries = _store.with_repository(address, read, encoding)
    if as_json:
        print(json.dumps([{**asdict(s), "skill_id": s.skill_id} for s in summaries], indent=2))
        return
    if not summaries:
        note("There are no skills here.")
    width = max((len(summary.name) for summary in summaries), default=0)
    for summary in summaries:
        line = plain(f"{summary.name:{width}}  {' '.join(summary.description.split())}")
        too_long = sys.stdout.isatty() and len(line) > stderr.width
        print(f"{line[: stderr.width - 1]}…" if too_long else line)
