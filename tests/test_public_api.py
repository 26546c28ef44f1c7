"""Programs are written against tests/public_api.txt, so each of its lines must stay true.

After adding to the API, run: python -m tests.test_public_api
"""

import ast
import dataclasses
import dis
import importlib
import inspect
import pkgutil
import re
import sys
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path

import pytest
import typer

import agentskills
from agentskills.cli._main import app

LISTED = Path(__file__).with_name("public_api.txt")
NEVER_CALLED = ("CodeExecutionBuilder", "EventStream", "Plugin", "Workspace")
NEVER_CALLED += ("EvalReport", "EvalTrial", "SkillVersion", "VersionChange")
PROTOCOLS = ("__aenter__", "__aiter__", "__contains__", "__iter__", "__add__", "__sub__")


def public_modules(package=agentskills):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def call_form(function):
    """Without annotations, whose text differs between Python versions."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    for index, parameter in enumerate(parameters):
        if isinstance(parameter.default, set | frozenset):
            parameters[index] = parameter.replace(default=sorted(parameter.default))
    return f"{inspect.Signature(parameters)}{' async' * inspect.iscoroutinefunction(function)}"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("agentskills")


def instance_attributes(*kinds):
    """The names that the classes' methods assign on `self`."""
    codes = [m.__code__ for kind in kinds for m in vars(kind).values() if inspect.isfunction(m)]
    return {
        step.argval
        for code in codes
        for before, step in pairwise(dis.get_instructions(code))
        # From Python 3.13, one instruction may load two variables.
        if step.opname == "STORE_ATTR" and "self" in (before.argval, *_last_of(before.argval))
    }


def _last_of(names):
    return names[-1:] if isinstance(names, tuple) else ()


def describe_class(path, kind):
    bases = [base.__name__ for base in kind.__mro__[1:] if base.__name__ in NAMES]
    has_init = any("__init__" in vars(base) for base in kind.__mro__ if is_ours(base))
    form = call_form(kind.__init__) if has_init and kind.__name__ not in NEVER_CALLED else ""
    if inspect.isfunction(kind.__new__) and issubclass(kind, str):
        form = call_form(kind.__new__)
    yield f"{path}{form}{f' < {bases[0]}' if bases else ''}"
    names = {name for base in kind.__mro__ if is_ours(base) for name in vars(base)}
    inherited = {name for base in kind.__mro__[1:] if base.__name__ in NAMES for name in vars(base)}
    fields = {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    if issubclass(kind, str):  # Its `__new__` sets them.
        fields |= set(inspect.get_annotations(kind))
    private_bases = [*takewhile(lambda base: base.__name__ not in NAMES, kind.__mro__[1:])]
    own = {name for base in (kind, *filter(is_ours, private_bases)) for name in vars(base)}
    fields |= instance_attributes(kind, *filter(is_ours, private_bases))
    for name in sorted((names - inherited) | own | fields):
        if not name.startswith("_") or name in PROTOCOLS:
            member = getattr(kind, name, None)
            is_method = inspect.isroutine(member) and not isinstance(member, cached_property)
            yield f"{path}.{name}{call_form(member) if is_method else ''}"


def describe():
    seen = set()
    for module in public_modules():
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if id(value) in seen or not is_ours(value):
                yield path
            elif inspect.isclass(value):
                yield from describe_class(path, value)
            else:
                yield path + call_form(value)
            seen.add(id(value))
    for verb, command in sorted(typer.main.get_command(app).commands.items()):
        for parameter in command.params:
            yield f"agentskills {verb} {' '.join(parameter.opts)}"


NAMES = {name for module in public_modules() for name in module.__all__}


LINE = re.compile(r"([^(<]*?)(?:\((.*)\))?( async)?(?: < (\w+))?")


def by_name(lines):
    return {match[1]: match.groups()[1:] for match in map(LINE.fullmatch, lines)}


def parameters(text):
    """The positional ones in order, and the others by name. Each has its default's source."""
    text = re.sub(r"<[^<>]*>", lambda match: repr(match[0]), text or "")
    found = ast.parse(f"def f({text}): ...").body[0].args
    names = [a.arg for a in found.args]
    defaults = [None] * len(found.posonlyargs + names) + list(map(ast.unparse, found.defaults))
    names = ["/"] * len(found.posonlyargs) + names
    positional = list(zip(names, defaults[len(defaults) - len(names) :], strict=True))
    keywords = zip(found.kwonlyargs, found.kw_defaults, strict=True)
    others = {a.arg: default and ast.unparse(default) for a, default in keywords}
    stars = {star: "()" for star, a in [("*", found.vararg), ("**", found.kwarg)] if a}
    return positional, others | stars


def takes_all_calls_of(old, new):
    (old_positional, old_others), (positional, others) = parameters(old), parameters(new)
    kept = positional[: len(old_positional)]
    added = dict(positional[len(old_positional) :]) | others
    return (
        kept == old_positional
        and all(name in added and added[name] == default for name, default in old_others.items())
        and all(default for name, default in added.items() if name not in old_others)
    )


def broken(listed, current):
    """The listed names that are gone, or that a released program could no longer use."""
    current = by_name(current)
    return [
        name
        for name, (form, is_async, base) in by_name(listed).items()
        if name not in current
        or current[name][1] != is_async
        or base not in (None, current[name][2])
        or (form is not None and not takes_all_calls_of(form, current[name][0]))
    ]


def test_every_listed_name_still_takes_the_calls_that_it_took():
    assert broken(LISTED.read_text().splitlines(), describe()) == []


def test_every_public_name_is_listed():
    assert by_name(describe()).keys() == by_name(LISTED.read_text().splitlines()).keys()


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        ("f(a, b=1, *, c=2, d=None) async", False),
        ("f(a, b=1, d=None, *, c=2) async", False),
        ("f(a, b=1, *, c=2, d) async", True),
        ("f(a, d=None, b=1, *, c=2) async", True),
        ("f(a, b=5, *, c=2) async", True),
        ("f(a, b=1, *, c=3) async", True),
        ("f(a, b=1) async", True),
        ("f(z, b=1, *, c=2) async", True),
        ("f(a, b=1, *, c=2)", True),
        ("g(a, b=1, *, c=2) async", True),
    ],
)
def test_only_optional_parameters_may_be_added(now, breaks):
    assert broken(["f(a, b=1, *, c=2) async"], [now]) == ["f"] * breaks


if __name__ == "__main__":
    if names := broken(LISTED.read_text().splitlines(), describe()):
        sys.exit(f"This would break programs that use: {', '.join(names)}")
    LISTED.write_text("".join(f"{line}\n" for line in describe()))
