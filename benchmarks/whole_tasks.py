"""How many whole tasks the embedded model finishes: the right skill, its tool, the right answer.

In whole_tasks.csv, `fact` and `rivals` are regular expressions for whole words or numbers. The fact
must be in the tool's result and in the answer. No rival may be in the answer, so that repeating the
whole result does not count. Tune on the "tuning" set only.
"""

import argparse
import asyncio
import csv
import re
import time
from pathlib import Path

from whole_tasks_skills import TYPED_SKILLS

from agentskills import ReActAgent, Session, SkillBox
from agentskills.errors import ModelError
from agentskills.models import LocalModel
from agentskills.repositories import FileSystemSkillRepository

EXAMPLES = Path(__file__).parent.parent / "examples"


def read_tasks(name):
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        return [task for task in csv.DictReader(file) if task["set"] == name]


def build_agent(model, tasks):
    box = SkillBox(repositories=[FileSystemSkillRepository(EXAMPLES / "skills")])
    for name in sorted({task["skill"] for task in tasks} & TYPED_SKILLS.keys()):
        box.register_skill(*TYPED_SKILLS[name])
    box.code_execution().work_dir(EXAMPLES / "data").with_shell().enable()
    return ReActAgent(model=model, skill_box=box, max_iters=6)


def mentions(text, pattern):
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    text = re.sub(r"(\.\d*[1-9])0+\b|(?<=\d)\.0+\b", r"\1", text)  # 18,265.00 is 18265.
    return bool(pattern and re.search(rf"(?<![\w.-])({pattern})(?!\w|[.-]\d)", text, re.I))


def verdict(task, session, reply):
    """The first step that went wrong, or "right"."""
    results = [result for message in reply.messages for result in message.tool_results]
    if session.active_skills != [task["skill"]]:
        return "wrong skill"
    if not any(
        result.name == task["tool"] and not result.is_error and mentions(result.text, task["fact"])
        for result in results
    ):
        return "wrong tool call"
    if not mentions(reply.text, task["fact"]) or mentions(reply.text, task["rivals"]):
        return "wrong answer"
    return "right"


async def attempt(agent, task):
    """Returns the verdict, and what the model did."""
    async with Session() as session:
        try:
            reply = await agent.call(task["request"], session=session)
        except ModelError as error:
            return "failed", [str(error)]
        calls = [f"{c.name} {dict(c.arguments)}" for m in reply.messages for c in m.tool_calls]
        return verdict(task, session, reply), [*calls, repr(reply.text)]


async def main(name, threads):
    tasks, right = read_tasks(name), 0
    async with build_agent(LocalModel(threads=threads), tasks) as agent:
        for task in tasks:
            start = time.monotonic()
            outcome, steps = await attempt(agent, task)
            right += outcome == "right"
            heading = f"{outcome} ({time.monotonic() - start:.0f} s): {task['request']}"
            print(heading, *steps, sep="\n    ", flush=True)
    print(f"{right} of {len(tasks)} tasks finished.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["tuning", "held-out"])
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    asyncio.run(main(options.set, options.threads))
