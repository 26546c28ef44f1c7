"""The guide to releasing a skill, followed as a reader would, with two real workers."""

import json
import re
import shutil
import time
from contextlib import ExitStack
from copy import copy

from tests.support.helpers import unavailable
from tests.support.temporal import free_port
from tests.test_guides import ASK, WRITE_THE_SKILL, Terminal, blocks, calls, says

PAGE = "releasing-skills.md"
STRICT = "Insists on two decimals."
EDIT = f"""cp -rL $SKILLS_DIR/expenses . && chmod -R u+w expenses && cd expenses
sed -i 's/^description: /&{STRICT} /' SKILL.md
sed -i 's/^        totals/        assert row["amount"][-3:-2] == "."\\n&/' scripts/total.py"""
TOTAL = "python $SKILLS_DIR/expenses/scripts/total.py expenses.csv"


def respond(request):
    """Plays the steps for the user's latest message."""
    turn = []
    for message in request["messages"]:
        is_question = message["role"] == "user" and "tool_result" not in json.dumps(message)
        turn = [message] if is_question else [*turn, message]
    question = json.dumps(turn[0])
    steps = [("load_skill_through_path", {"skillId": "expenses"})]
    if "Improve" in question:
        steps.append(("execute_shell_command", {"command": EDIT}))
        steps.append(("propose_skill", {"folder": "expenses", "note": "Stricter."}))
    else:
        steps.append(
            ("execute_shell_command", {"command": f"{TOTAL} > totals.txt && cat totals.txt"})
        )
    done = sum(message["role"] == "assistant" for message in turn)
    return calls(steps[done][0], **steps[done][1]) if done < len(steps) else says("Done.")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_skill_goes_through_the_whole_loop(tmp_path, provider):
    if not shutil.which("curl"):
        unavailable("curl is not installed")
    provider.respond = respond
    terminal, ports = Terminal(tmp_path, provider), {"8001": free_port(), "8002": free_port()}
    terminal.run("".join(WRITE_THE_SKILL))
    terminal.folder /= "office"
    terminal.run(ASK.partition("agentskills run")[0])
    terminal.env["AGENTSKILLS_REGISTRY"] = "skills.db"
    register, start, define, propose, test, publish, use, usage, roll_back, again = blocks(
        PAGE, "sh"
    )

    def run(commands):
        # The guide's ports are neighbours, and the free ones are not.
        move = "".join(f'[ $2 = {port} ] && set -- "$1" {ports[port]} "$3"; ' for port in ports)
        return terminal.run(define.replace("ask() {", "ask() { " + move) + commands)

    def users_of_version_two():
        listings = [
            f"curl -s -H 'Authorization: Bearer {user}' http://127.0.0.1:{port}/skills"
            for user in ("user5", "user12")
            for port in ports.values()
        ]
        return terminal.run("\n".join(listings)).count(STRICT)

    assert "expenses@1 is live for 100%" in terminal.run(register)
    (terminal.folder / "releases.py").write_text(*blocks(PAGE, "python"))
    with ExitStack() as workers:
        for command in start.splitlines():
            (worker := copy(terminal)).port = ports[command[-4:]]
            workers.enter_context(worker.serving(f"{command[:-4]}{worker.port}"))

        assert '+        assert row["amount"]' in run(propose)
        assert "the live expenses" in terminal.run(test)
        assert users_of_version_two() == 0

        assert "expenses@2 is live for 10%" in terminal.run(publish)
        wait_for(lambda: users_of_version_two() == 4)
        run(use)
        [table] = blocks(PAGE, "text")
        wait_for(lambda: terminal.run(usage) == table)

        log = terminal.run(roll_back)
        assert re.search(r"expenses@2 +retired +passed .* ada +Stricter", log)
        wait_for(lambda: users_of_version_two() == 0)
        events = run(again)
    assert events.count('"type":"RUN_FINISHED"') == 2 and "AssertionError" not in events
    assert "travel 80" in events
    assert "The skill expenses has changed." in json.dumps(provider.requests[-1])
