import csv
import runpy
import subprocess
import sys
from decimal import Decimal

import pytest

from agentskills import ReActAgent, SkillBox
from agentskills.repositories import FileSystemSkillRepository
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import ROOT, results

EXAMPLES = ROOT / "examples"
with (EXAMPLES / "data/sales.csv").open() as sales:
    REVENUE = sum(Decimal(row["revenue"]) for row in csv.DictReader(sales))
ERRORS = (EXAMPLES / "data/shop.log").read_text().count(" ERROR ")
WORDS = len((EXAMPLES / "data/returns-policy.txt").read_text().split())


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("data-report", f"Total revenue: {REVENUE.normalize():f}\n"),
        ("log-triage", f"has {ERRORS} errors"),
        ("readability", f"has {WORDS} words"),
    ],
)
async def test_each_skills_own_command_works_on_the_sample_input(name, figure):
    box = SkillBox(repositories=[FileSystemSkillRepository(EXAMPLES / "skills")])
    box.code_execution().work_dir(EXAMPLES / "data").with_shell().enable()

    def follow(request):
        [command] = [
            line for line in results(request)[0].text.splitlines() if line.startswith("python")
        ]
        return tool_call("execute_shell_command", command=command)

    async with ReActAgent(
        model=ScriptedModel([load_skill(name), follow, "ok"]), skill_box=box
    ) as agent:
        assert figure in results(await agent.call("go"))[1].text


def report(tmp_path, data, *options):
    (tmp_path / "t.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    command = [sys.executable, "-B", EXAMPLES / "skills/data-report/scripts/report.py", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffcity;sum\r\nA;1.200,50\r\n\r\nB;-3\r\n;\r\n",
        'Sales in 2026\n\ncity, sum\nA, "$1,200.50"\n B ,(3)\nTotal,1197.50\n',
        "city\tsum\t\nA\t1 200.5\t\nB\t−3\t\n",
    ],
)
def test_data_report_reads_tables_as_people_save_them(tmp_path, saved):
    clean = report(tmp_path, "city,sum\nA,1200.5\nB,-3\n")
    assert "Total sum: 1197.50" in clean
    assert report(tmp_path, saved) == clean


def test_data_report_stops_where_it_would_have_to_guess(tmp_path):
    assert "line 2: '1,200' in n is ambiguous" in report(tmp_path, "a;n\nx;1,200\n")
    assert "Total n: 1.20" in report(tmp_path, "a;n\nx;1,200\n", "--decimal", "comma")
    assert "line 4: '1O'" in report(tmp_path, "a,n\nx,1\ny,2\nz,1O\n")
    assert "--encoding" in report(tmp_path, b"a,n\n\xe9,1\n")


async def test_the_bound_tool_example(capsys):
    script = [load_skill("stock-check"), tool_call("count_stock", product="kettle")]
    model = ScriptedModel([*script, lambda request: results(request)[-1].text])
    example = runpy.run_path(str(EXAMPLES / "bound_tool.py"))
    await example["main"](example["build_agent"](model))
    assert capsys.readouterr().out == "137 units of kettle are in stock.\n"


@pytest.mark.parametrize(
    ("skill", "product", "answer", "outcome"),
    [
        ("stock-check", "kettle", "We have 137.00.", "right"),
        ("stock-check", "kettle", "We have 1,137, or 137.5.", "wrong answer"),
        ("stock-check", "kettle", "137 or 58.", "wrong answer"),
        ("stock-check", "blender", "137", "wrong tool call"),
        ("readability", "kettle", "137", "wrong skill"),
    ],
)
async def test_the_whole_task_benchmark_checks_every_step(
    monkeypatch, skill, product, answer, outcome
):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = runpy.run_path(str(ROOT / "benchmarks/whole_tasks.py"))
    task = {"request": "Kettles?", "skill": "stock-check", "tool": "count_stock"}
    task |= {"fact": "137", "rivals": "58"}
    model = ScriptedModel([load_skill(skill), tool_call("count_stock", product=product), answer])
    async with benchmark["build_agent"](model, [task]) as agent:
        assert (await benchmark["attempt"](agent, task))[0] == outcome
