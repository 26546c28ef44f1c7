from dataclasses import replace

import pytest

from agentskills import Session, Toolkit
from agentskills.events import PreReasoningEvent
from agentskills.testing import load_skill, tool_call
from tests.support.helpers import results, skill


@pytest.fixture
def load(make):
    async def load(loaded, path="SKILL.md", **arguments):
        call = tool_call("load_skill_through_path", skillId=loaded.name, path=path, **arguments)
        agent, session = make([call, "ok"], toolkit=Toolkit(max_result_chars=10)), Session()
        agent.skill_box.register_skill(loaded)
        [result] = results(await agent.call("go", session=session))
        assert agent.skill_box.is_skill_active(loaded.name, session) is not result.is_error
        return result.text

    return load


async def test_skill_md_is_the_body_with_the_skills_files_and_tools(make):
    [result] = results(await make([load_skill("sql_custom"), "ok"]).call("go"))
    assert result.text == (
        "The skill sql_custom is loaded.\nIts other files: ref.md\nIts instructions:\n\n"
        "Instructions of sql.\n\nTools for this skill: run_query"
    )


async def test_a_wrong_id_or_path_gets_the_valid_ones(make, load):
    [result] = results(await make([load_skill("sqll"), "ok"]).call("go"))
    assert result.text.endswith("Valid ids: pdf_custom, sql_custom")
    for path in ("b.md", "../../etc/passwd"):
        assert (await load(skill(resources={"a.md": ""}), path)).endswith("paths: SKILL.md, a.md")


async def test_the_list_of_files_is_capped_and_a_folder_shows_the_rest(load):
    many = skill(resources={f"a/{n}": "" for n in range(60)} | {"z/last": ""})
    assert "and 11 more. Load a folder to list its files: a/, z/\n" in await load(many)
    assert (await load(many, "z")).endswith("Valid paths: z/last")


@pytest.mark.parametrize(
    "folder",
    [
        *(
            "docs/",
            "./docs/",
            "docs\\",
            "{baseDir}/docs/",
            "$SKILL_DIR/docs/",
            "${SKILL_DIR}/docs/",
        ),
        *("${CLAUDE_SKILL_DIR}/docs/", "$CLAUDE_SKILL_DIR/docs/", "$SKILLS_DIR/demo/docs/"),
        *("${CLAUDE_PLUGIN_ROOT}/skills/demo/docs/", "~/.claude/skills/demo/docs/"),
    ],
)
async def test_a_resource_is_found_as_models_write_its_path(load, folder):
    assert await load(skill(resources={"docs/a.md": "\ufeff中文"}), f"{folder}a.md") == "中文"


async def test_a_skills_test_cases_are_not_listed(load):
    text = await load(skill(resources={"evals/evals.json": "", "evals/a.csv": "", "b.md": ""}))
    assert "Its other files: b.md\n" in text


async def test_a_path_that_exists_is_taken_as_it_is(load):
    files = {"a.md": "outer", "examples/skills/demo/a.md": "inner"}
    assert await load(skill(resources=files), "examples/skills/demo/a.md") == "inner"


async def test_the_files_that_the_model_needs_are_listed_first(load):
    bulk = [f"ooxml/schemas/{n}.xsd" for n in range(39)] + [
        f"node_modules/{n}.js" for n in range(9)
    ]
    needed = ["ooxml/schemas/main.xsd", "scripts/a.py", "scripts/lib/b.py", "reference/c.md"]
    files = dict.fromkeys([*bulk, *needed, *(f"assets/{n}.png" for n in range(20))], "")
    text = await load(skill(skill_content="Check it with main.xsd.", resources=files))
    assert f"Its other files: {', '.join(needed)}, assets/0.png" in text


async def test_long_instructions_are_cut_at_headings_and_never_at_a_comment_in_code(load):
    section = "Some words. " * 500 + "\n\n````md\n```\n# A comment\n````\n\n" + "More. " * 500
    body = "\n\n".join(f"## Part {n}\n\n```a``` {section}" for n in range(8)).strip()
    long = skill(skill_content=body)
    pages = [await load(long, page=page) for page in (1, 2, 3)]
    parts = [page.partition("instructions:\n\n")[2].partition("\n\n[Page")[0] for page in pages]
    assert [part[:9] for part in parts] == ["## Part 0", "## Part 3", "## Part 6"]
    assert "".join(parts) == body and "Page 1 of 3" in pages[0]


@pytest.mark.parametrize("unit", ["One line.\nAnother.\n\n", "Just a line.\n", "longword ", "字"])
async def test_text_without_headings_is_cut_at_its_largest_gap(load, unit):
    page = await load(skill(resources={"a.md": unit * (40_000 // len(unit))}), "a.md")
    part = page.partition("\n\n[Page 1 of 2")[0]
    assert part == unit * (30_000 // len(unit))


async def test_a_binary_file_is_described(load):
    text = await load(skill(resources={"logo.png": b"\x89PNG" + bytes(2000)}), "logo.png")
    assert "binary" in text and "2,004 bytes" in text and len(text) < 100


async def test_long_text_is_paged_without_loss(load):
    long = skill(resources={"big.txt": (content := "".join(f"{n:09} " for n in range(7000)))})
    pages = [await load(long, "big.txt", page=page) for page in (1, 2, 3)]
    assert "page=2" in pages[0]
    assert "".join(page.partition("\n\n[Page")[0] for page in pages) == content
    assert "pages 1 to 3" in await load(long, "big.txt", page=4)


async def test_a_repeated_load_is_short_only_while_that_body_is_in_the_request(make):
    agent, session = make([load_skill("pdf"), "ok"] * 4), Session()

    async def load_again():
        return results(await agent.call("go", session=session))[0].text

    assert "Instructions of pdf." in await load_again()
    assert "are above" in await load_again()
    agent.skill_box.register_skill(skill("pdf", skill_content="Instructions"))
    assert "are above" in await load_again()
    assert agent.model.requests[-2].messages[-1].text.endswith("\n\nInstructions")

    @agent.bus.on(PreReasoningEvent)
    def trim(event):
        event.messages = [
            replace(m, content=[replace(r, content="…") for r in m.content])
            if m.role == "tool"
            else replace(m, content=m.content[:1])
            for m in event.messages
        ]

    assert (await load_again()).endswith("\n\nInstructions")


async def test_a_wrong_path_still_loads_a_skill_that_was_not_loaded(make):
    wrong = load_skill("sql", "sales.csv")
    agent = make([wrong, tool_call("run_query"), wrong, "ok"])
    first, ran, second = results(await agent.call("go"))
    assert "Instructions of sql." in first.text and "has no file 'sales.csv'" in first.text
    assert (first.is_error, ran.text) == (False, "3 rows")
    assert second.is_error and "Instructions" not in second.text
    assert "Instructions" not in agent.model.requests[1].messages[0].text


@pytest.mark.parametrize(
    ("message", "filled"),
    [
        ("/fix  the $1\\n\ndoor", "the $1\\n\ndoor"),
        ("/fix", ""),
        ("/fixes it", "$ARGUMENTS"),
        ("Please /fix it", "$ARGUMENTS"),
    ],
)
async def test_a_commands_text_fills_the_arguments_from_then_on(make, message, filled):
    agent, session = make(["ok", load_skill("fix"), "ok"]), Session()
    agent.skill_box.register_skill(skill("fix", skill_content="Fix <$ARGUMENTS>."))
    await agent.call(message, session=session, skills=["fix"])
    [loaded] = results(await agent.call("/fix not preloaded", session=session))
    assert agent.model.requests[0].messages[0].text.endswith(f"Fix <{filled}>.")
    assert loaded.text.endswith(f"Fix <{filled}>.")


NAMES = [["file", "to"], "file to", "file, to", [{"name": "file"}, "to"], {"file": "A", "to": "B"}]


@pytest.mark.parametrize(
    ("body", "typed", "filled"),
    [
        ("$ARGUMENTS[0]|$1|$ARGUMENTS[2]|$ARGUMENTS", "a b c", "a|b|c|a b c"),
        ("$0|$1", "\"two words\" '$0 $ARGUMENTS'", "two words|$0 $ARGUMENTS"),
        ("$0 costs $5, $1k, $10 or $ARGUMENTS[7]", "a b", "a costs $5, $1k, $10 or $ARGUMENTS[7]"),
        (r"\$ARGUMENTS \$0.50 \\$0 \$HOME \$file", "a", r"$ARGUMENTS $0.50 \\a \$HOME $file"),
        ("$file|$to|$files|$HOME", "a.txt", "a.txt||$files|$HOME"),
        ("$0|$1", "don't stop", "don't|stop"),
        ("把$0翻译", "它", "把它翻译"),
    ],
)
@pytest.mark.parametrize("names", NAMES)
async def test_placeholders_follow_claude_codes_rules(make, body, typed, filled, names):
    agent = make(["ok"])
    agent.skill_box.register_skill(skill("fix", skill_content=body, metadata={"arguments": names}))
    await agent.call(f"/fix {typed}", skills=["fix"])
    assert agent.model.requests[0].messages[0].text.endswith(f"instructions:\n\n{filled}")
