"""The questions that `chat` asks at a terminal."""

import os
import pty
from pathlib import Path

import pytest

from agentskills.events import DECLINED
from tests.support.provider import calls, says

REFUSAL = f"Error: {DECLINED}"
PLUGINS = """
from agentskills.hooks import ApprovalHook

def refund(amount: int):
    return f"Refunded {amount}."

guard = ApprovalHook([refund])
"""


class Terminal:
    def __init__(self, descriptor):
        self._descriptor = descriptor

    def answer(self, prompt, typed):
        seen = b""
        while not seen.endswith(prompt.encode()):
            seen += os.read(self._descriptor, 1)
        os.write(self._descriptor, typed.encode())


@pytest.fixture
def terminal(spawn, provider):
    Path("plugins.py").write_text(PLUGINS)
    options = ["--model", "m", "--base-url", provider.url]
    options += ["--tools", "plugins.py:refund", "--hook", "plugins.py:guard"]
    ours, theirs = pty.openpty()
    spawn("chat", *options, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    yield Terminal(ours)
    os.close(ours)


def last_result(provider):
    return provider.requests[-1]["messages"][-1]["content"]


def test_an_approval_hook_asks_with_the_arguments_and_only_yes_approves(terminal, provider):
    answers = {"y": True, "n": False, " YES ": True, "": False, "yesterday": False}
    for amount, (typed, approves) in enumerate(answers.items()):
        provider.play(calls("refund", amount=amount), says("Done."))
        terminal.answer("you: ", "go\n")
        terminal.answer(f"Allow refund {{'amount': {amount}}}? [y/N]", f"{typed}\n")
        terminal.answer("Done.", "")
        assert last_result(provider) == (f"Refunded {amount}." if approves else REFUSAL)


def test_a_yes_that_was_typed_ahead_answers_no_question(terminal, provider):
    provider.play(calls("refund", amount=5), says("Done."))
    terminal.answer("you: ", "go\ny\n")
    terminal.answer("[y/N]", "n\n")
    terminal.answer("Done.", "")
    assert last_result(provider) == REFUSAL
