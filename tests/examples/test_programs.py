"""Each program in examples/ runs as `python FILE MODEL` does, with a scripted model."""

import io
import json
import logging
import re
import runpy
import sys

import pytest
import uvicorn
from fastapi.testclient import TestClient

from agentskills.agent import _agent
from agentskills.errors import ModelError
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import ROOT, results, tool_names

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(name, model):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, "some/model"])
        monkeypatch.setattr(_agent, "LiteLLMModel", {"some/model": model}.get)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def repeat_result(request):
    return results(request)[-1].text


@pytest.fixture
def service(run, monkeypatch):
    def service(model):
        apps = []
        monkeypatch.setattr(uvicorn, "run", apps.append)
        run("fastapi_service.py", model)
        return TestClient(*apps)

    return service


def chat(client, chat_id, text):
    response = client.post(f"/chats/{chat_id}", json={"text": text})
    assert response.headers["content-type"].startswith("text/event-stream")
    frames = re.findall(r"event: (.*)\ndata: (.*)\n\n", response.text)
    return [(kind, json.loads(data)) for kind, data in frames]


def test_the_service_streams_a_scripts_output_and_then_the_answer(service):
    command = tool_call("execute_shell_command", command="python scripts/report.py")
    with service(ScriptedModel([load_skill("data-report"), command, "It is 18265."])) as client:
        frames = chat(client, 1, "What is the total revenue?")
    assert "Total revenue: 18265" in "".join(text for kind, text in frames if kind == "output")
    words = [("text", "It"), ("text", " is"), ("text", " 18265.")]
    assert frames[-4:] == [*words, ("done", "completed")]


def test_the_service_keeps_chats_apart_and_reports_a_failure_without_its_cause(service):
    def questions(request):
        return "+".join(message.text for message in request.messages if message.role == "user")

    with service(ScriptedModel([questions] * 3 + [ModelError("A private cause.")])) as client:
        answers = [chat(client, *turn)[0] for turn in [(1, "a"), (2, "b"), (1, "c"), (1, "d")]]
    assert answers == [("text", "a"), ("text", "b"), ("text", "a+c"), ("error", "ModelError")]


def test_the_plugin_logs_each_call_and_lets_no_address_through(run, caplog):
    caplog.set_level(logging.INFO, "audit")
    calls = [tool_call("find_order", number=number) for number in ("bob@example.org", 1042)]
    printed = run("audit_plugin.py", ScriptedModel([*calls, repeat_result]))
    assert printed == "Order 1042 was shipped on Monday. Its buyer is [email].\n"
    assert caplog.messages == [
        "u1 called find_order {'number': '[email]'}: failed",
        "u1 called find_order {'number': 1042}: ok",
    ]


def test_only_the_manager_gets_the_payroll_though_the_model_tries_for_both(run):
    def insist(request):
        turns = [load_skill("payroll"), tool_call("payroll_total")]
        done = len(results(request))
        return turns[done] if done < len(turns) else repeat_result(request)

    model = ScriptedModel(insist)
    ada, bob = sorted(run("skills_per_user.py", model).splitlines())
    assert ada == "ada has opening-hours, payroll: The payroll total is 48200."
    assert bob.startswith("bob has opening-hours: There is no tool named 'payroll_total'")
    assert sum("payroll_total" in tool_names(request) for request in model.requests) == 2


@pytest.mark.parametrize(("typed", "paid"), [("y\n", True), (" Yes\n", True), ("\n", False)])
def test_the_refund_is_paid_only_once_approved(run, monkeypatch, typed, paid):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    model = ScriptedModel([tool_call("refund", order=1042, amount=40), repeat_result])
    question, outcome = run("approval.py", model).split(" [y/N] ")
    assert question == "Allow refund {'order': 1042, 'amount': 40}?"
    if paid:
        assert outcome == "Paying 40.00 back on order 1042.\nThe refund was paid.\n"
    else:
        assert outcome.startswith("Not run: a person declined")


def test_the_teams_skill_overrides_the_shipped_one_until_it_is_deleted(run):
    model = ScriptedModel([load_skill("readability"), repeat_result])
    printed = run("layered_repositories.py", model)
    stages = dict(re.findall(r"(?m)^(Shipped|Overridden|Restored): (.*)", printed))
    assert stages["Overridden"] == "Gives the team's rule for readable text."
    assert stages["Shipped"] == stages["Restored"] != stages["Overridden"]
    assert "at most 15 words" in printed


def test_the_readme_lists_every_program_and_its_links_lead_somewhere():
    links = re.findall(r"\]\(([^)#]*)", (EXAMPLES / "README.md").read_text())
    assert {path.name for path in EXAMPLES.glob("*.py")} <= set(links)
    assert [link for link in links if not (EXAMPLES / link).exists()] == []
