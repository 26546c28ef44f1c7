"""How often search ranks the right entry first, and among the first five, on ToolE.

The argument is a folder with tools.json (names to descriptions) and queries.csv (query, tool).
"""

import argparse
import asyncio
import csv
import json
from pathlib import Path

from agentskills import AgentSkill, SkillBox
from agentskills.models import LocalEmbedder


async def score(descriptions, queries, embedder):
    box = SkillBox(embedder=embedder)
    for name, description in descriptions.items():
        box.register_skill(AgentSkill(name, description, "Unused."))
    first = five = 0
    for row in queries:
        names = [skill.name for skill in await box.search(row["query"], 5)]
        first += names[:1] == [row["tool"]]
        five += row["tool"] in names
    return f"{first / len(queries):.1%} | {five / len(queries):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    descriptions = json.loads((folder / "tools.json").read_bytes())
    with (folder / "queries.csv").open(encoding="utf-8-sig", newline="") as file:
        queries = list(csv.DictReader(file))
    print("| Search | First | In the first five |\n|---|---|---|")
    for label, embedder in (("BM25", None), ("BM25 and LocalEmbedder", LocalEmbedder())):
        print(f"| {label} | {asyncio.run(score(descriptions, queries, embedder))} |", flush=True)


if __name__ == "__main__":
    main()
