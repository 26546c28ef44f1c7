"""What `run` and `chat` do with the files that a task makes."""

import json
import re
import tempfile
from pathlib import Path

from tests.execution.backends import working
from tests.support.helpers import write_skill
from tests.support.provider import calls, fails, says


def shell(command):
    return calls("execute_shell_command", command=command)


def written(done):
    return [Path(path) for path in re.findall(r"(?m)^Wrote (\S+)", done.stderr)]


def test_files_are_kept_and_named_and_what_is_deleted_is_said(cli, provider, model):
    command = "echo 1 > report.pdf; echo 2 > /tmp/draft; mkdir -p many/a; touch many/a/{1..30}"
    provider.play(shell(command), says("Done."))
    done = cli("run", "Go.", "--workbench", "--json", *model)

    many, report = written(done)
    assert (report.read_text(), len(list(many.glob("a/*")))) == ("1\n", 30)
    assert str(report) in json.loads(done.stdout)["files"]
    assert "Deleted with the session's /tmp and HOME: draft" in done.stderr
    assert list(report.parents[1].iterdir()) == [report.parent]


def test_a_repositorys_own_files_do_not_bury_the_users(cli, provider, model):
    command = "mkdir -p app/.git/o; touch app/.git/HEAD app/.git/o/{1..15} app/{a..h}.py z.txt"
    provider.play(shell(command), says("Done."))
    done = cli("run", "Go.", "--workbench", *model)
    assert [path.name for path in written(done)][-3:] == ["h.py", "z.txt", ".git"]
    assert "app/.git/ (16 files)" in done.stderr and len(written(done)) == 10


def test_a_work_dir_under_tmp_is_not_said_to_be_deleted(cli, provider, model):
    provider.play(shell("echo 1 > report.pdf"), says("Done."))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        done = cli("run", "Go.", "--workbench", "--work-dir", folder, *model)
        assert written(done)[0].exists() and "Deleted" not in done.stderr


def test_also_without_the_workbench_and_after_a_failure(cli, provider, model):
    provider.play(shell("python -c \"open('a.txt', 'w')\""), fails(400), says("Nothing to do."))
    [file] = written(cli("run", "Go.", *model, status=1))
    assert written(cli("run", "Go.", *model)) == []
    assert list(file.parents[1].glob("**/*")) == [file.parent, file]


def test_a_kept_chat_goes_on_with_its_files(cli, provider, model):
    provider.play(shell("echo 1 > a; echo 2 > ~/b"), says("."), shell("cat a ~/b"), says("."))
    first, second = (
        cli("chat", "--resume", "mine", "--workbench", *model, input="Go.\n") for _ in range(2)
    )
    assert [path.name for path in written(first) + written(second)] == ["a"]
    assert "  | 1\n  | 2\n" in second.stderr


def test_paths_can_be_granted(cli, provider, model):
    for name in ("in", "out"):
        Path(name).mkdir()
    Path("in/a").write_text("text")
    here = Path.cwd()
    provider.play(shell(f"cp {here}/in/a {here}/out; touch {here}/in/b"), says("."))
    cli("run", "Go.", "--workbench", "--allow-read", "in", "--allow-write", "out", *model)
    assert (Path("out/a").read_text(), Path("in/b").exists()) == ("text", False)
    assert "does not exist" in cli("run", "Go.", "--allow-read", "typo", *model, status=2).stderr


def test_a_slash_invokes_a_skill_with_its_arguments(cli, provider, model):
    write_skill(Path(".agents/skills/greet"), body="Greet $ARGUMENTS warmly.")
    provider.play(says("Hello."), says("A folder."))
    cli("run", "/greet Ada and Bo", *model)
    cli("run", "/greet/x is what?", *model)
    invoked, other = (json.dumps(request) for request in provider.requests)
    assert "Greet Ada and Bo warmly." in invoked and "warmly" not in other


def test_the_commands_in_a_skill_run_only_when_asked_for(cli, provider, model):
    write_skill(Path(".agents/skills/sum"), body="It is !`python -c 'print(6 * 7)'`.")
    provider.play(says("."), says("."))
    cli("run", "/sum", "--workbench", *model)
    assert "  | 42\n" in cli("run", "/sum", "--workbench", "--run-commands", *model).stderr
    assert ["It is 42." in str(request) for request in provider.requests] == [False, True]


async def test_doctor_says_which_sandboxes_have_a_workbench(cli):
    await working("namespaces"), await working("bubblewrap")
    sandboxes = json.loads(cli("doctor", "--json").stdout)["sandboxes"]
    has = {
        name: [r[key] for key in ("own_tmp", "loopback", "packages")]
        for name, r in sandboxes.items()
    }
    assert has["landlock+namespaces"] == has["bubblewrap"] == [True] * 3
    assert has["landlock"] == [False] * 3


def test_a_commands_time_and_memory_can_be_set(cli, provider, model):
    provider.play(
        shell("sleep 60"), says("."), shell("python -c 'b\"x\" * 2**29' 2>/dev/null"), says(".")
    )
    slow = cli("run", "Go.", "--workbench", "--command-timeout", "1", *model)
    assert "after 1 second" in slow.stderr
    large = cli("run", "Go.", "--workbench", "--json", *model, COMMAND_MEMORY="64 MB")
    assert json.loads(large.stdout)["tool_calls"][0]["is_error"]
    assert "with its unit" in cli("run", "Go.", "--command-memory", "4096", *model, status=2).stderr
