from hypothesis import strategies as st

from agentskills import AgentSkill

TRICKY = [
    "---",
    "\n---\n",
    "1.10",
    "007",
    "no",
    "null",
    "true",
    "<<",
    "a: b",
    "# x",
    "base64:",
    "=",
]
text = st.text(max_size=20) | st.sampled_from(TRICKY)
visible = st.lists(text, min_size=1, max_size=3).map("".join).filter(str.strip)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=8,
)
segments = st.text("ab 中é-_", min_size=1, max_size=4).filter(lambda name: name == name.strip())
paths = st.builds(
    lambda folders, name: "/".join([*folders, name]),
    st.lists(segments, max_size=2),
    segments.map("{}.txt".format),
) | st.sampled_from([".gitignore", "inner/SKILL.md", "assets/SKILL.md"])
contents = st.binary(max_size=30) | text.map(str.encode)
any_name = visible.filter(lambda name: len(name.strip().splitlines()) == 1 and "\0" not in name)


def skills(names=any_name):
    return st.builds(
        AgentSkill,
        name=names,
        description=visible,
        skill_content=visible,
        resources=st.dictionaries(paths, contents, max_size=4),
        metadata=st.dictionaries(text, values, max_size=4),
    )
