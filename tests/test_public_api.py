"""Programs are written against tests/public_api.txt. Add to it; never change or remove a line.

After adding to the API, run: python -m tests.test_public_api
"""

import dataclasses
import importlib
import inspect
import pkgutil
from functools import cached_property
from pathlib import Path

import typer

import agentskills
from agentskills.cli._main import app

LISTED = Path(__file__).with_name("public_api.txt")
NEVER_CALLED = ("CodeExecutionBuilder", "EventStream", "Plugin", "Workspace")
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
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    for index, parameter in enumerate(parameters):
        if isinstance(parameter.default, set | frozenset):
            parameters[index] = parameter.replace(default=sorted(parameter.default))
    return f"{inspect.Signature(parameters)}{' async' * inspect.iscoroutinefunction(function)}"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("agentskills")


def describe_class(path, kind):
    bases = [base.__name__ for base in kind.__mro__[1:] if base.__name__ in NAMES]
    has_init = any("__init__" in vars(base) for base in kind.__mro__ if is_ours(base))
    form = call_form(kind.__init__) if has_init and kind.__name__ not in NEVER_CALLED else ""
    yield f"{path}{form}{f' < {bases[0]}' if bases else ''}"
    names = {name for base in kind.__mro__ if is_ours(base) for name in vars(base)}
    inherited = {name for base in kind.__mro__[1:] if base.__name__ in NAMES for name in vars(base)}
    fields = {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for name in sorted((names - inherited) | set(vars(kind)) | fields):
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


def test_the_public_names_and_their_signatures_are_the_listed_ones():
    assert list(describe()) == LISTED.read_text().splitlines()


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in describe()))
