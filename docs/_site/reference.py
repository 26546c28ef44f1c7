"""A Griffe extension that keeps the implementation out of the API reference."""

import griffe

# The package builds these for the user, so their constructors are not public.
BUILT = {"CodeExecutionBuilder", "EventStream", "Run", "Workspace"}


class PublicView(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_) -> None:
        tidy(pkg)


def tidy(owner: griffe.Object) -> None:
    for member in list(owner.members.values()):
        if member.is_alias:
            continue
        if member.is_function:
            tidy_function(member)
        elif member.is_attribute:
            tidy_attribute(member)
        else:
            tidy(member)
    if owner.is_class and owner.name in BUILT:
        owner.members.pop("__init__", None)


def tidy_function(function: griffe.Function) -> None:
    public = [each for each in function.parameters if not each.name.startswith("_")]
    function.parameters = griffe.Parameters(*public)
    for parameter in public:
        parameter.annotation = spelt_out(parameter.annotation)
        parameter.default = spelt_out(parameter.default)


def tidy_attribute(attribute: griffe.Attribute) -> None:
    constructor = attribute.parent.members.get("__init__")
    if (
        constructor
        and constructor.lineno
        and constructor.lineno < attribute.lineno <= constructor.endlineno
    ):
        attribute.value = None  # The code that computes it says nothing to a user.
    attribute.annotation = spelt_out(attribute.annotation)
    if not attribute.name.startswith("_"):
        attribute.value = spelt_out(attribute.value)


def spelt_out(expression: griffe.Expr | str | None) -> griffe.Expr | str | None:
    """With the value of each constant and private type alias in place of its name."""
    if not isinstance(expression, griffe.Expr):
        return expression
    parts = list(expression.iterate(flat=True))
    values = [value_of(part) for part in parts]
    if not any(values):
        return expression  # Only an expression, not text, gets links.
    return "".join(str(value or part) for value, part in zip(values, parts, strict=True))


def value_of(name: griffe.Expr | str) -> griffe.Expr | str | None:
    if not (isinstance(name, griffe.ExprName) and isinstance(name.parent, griffe.Object)):
        return None
    if not (name.name.startswith("_") or name.name.isupper()):
        return None
    try:
        found = name.parent.module.members[name.name]
        value = found.value if found.is_attribute else None
    except (KeyError, griffe.AliasResolutionError):  # A built-in, or another package's name.
        return None
    return None if "TypeVar(" in str(value) else spelt_out(value)
