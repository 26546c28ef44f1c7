"""From a function's type hints and docstring to a JSON schema and a validator."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from agentskills.errors import ConfigurationError, ToolError
from agentskills.tools._context import ToolContext

_MAX_PROBLEMS_SHOWN = 10
# In Google's, NumPy's and Sphinx's style. The parser's own description drops sections such as Note.
_PARAMETER_SECTION = re.compile(
    r"""^(?:Args|Arguments|Parameters|Params):$(?:\n(?:[ \t].*|$))*
      | ^Parameters\n-+$(?:\n(?!.*\n-+$).*)*
      | ^:(?:param|type)\ .*(?:\n[ \t].*)*\n?""",
    re.MULTILINE | re.VERBOSE,
)


class _Arguments(BaseModel):
    # Defining the first model makes pydantic search the disk for plugins. Let that be at import,
    # not in whichever coroutine builds the first toolkit.
    pass


class _SchemaWithoutTitles(GenerateJsonSchema):
    # Titles repeat the names and cost tokens in every request.
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, float) and not math.isfinite(dft):
            return None  # JSON has no infinity.
        return super().encode_default(dft)


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name = name
        text = inspect.getdoc(unwrap_partial(function)) or ""
        doc = docstring_parser.parse(text)
        self.description = _PARAMETER_SECTION.sub("", text).strip()
        self._context_names: list[str] = []
        self._field_names: dict[str, str] = {}
        try:
            self._model = self._build_model(
                function, {param.arg_name: param.description for param in doc.params}
            )
            self.schema = self._model.model_json_schema(schema_generator=_SchemaWithoutTitles)
        except (NameError, PydanticUserError) as error:
            raise ConfigurationError(
                f"The tool {name} has a type hint that gives no JSON schema: "
                f"{str(error).splitlines()[0]} (Pass your own objects through a ToolContext.)"
            ) from error
        del self.schema["title"]

    def bind(self, arguments: Mapping[str, Any], context: ToolContext[Any]) -> dict[str, Any]:
        """The function's keyword arguments, or a `ToolError` that tells the model what to fix."""
        try:
            valid = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
                for problem in error.errors(include_url=False)[:_MAX_PROBLEMS_SHOWN]
            )
            raise ToolError(f"Invalid arguments for {self._name}. {problems}") from None
        return {
            **(valid.model_extra or {}),
            **{name: valid.__dict__[field] for field, name in self._field_names.items()},
            **dict.fromkeys(self._context_names, context),
        }

    def _build_model(self, function: Callable[..., Any], docs: Mapping[str, str | None]) -> Any:
        preset = function.keywords if isinstance(function, functools.partial) else {}
        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid")
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise ConfigurationError(
                    f"The tool {self._name} must take {name!r} by keyword: models name arguments."
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                if not preset:  # An extra argument could overwrite a preset one.
                    config["extra"] = "allow"
            elif _is_context(hint):
                self._context_names.append(name)
            elif name not in preset:
                # Aliased, because names such as `schema` or `_id` cannot be pydantic fields.
                field = f"argument_{len(fields)}"
                self._field_names[field] = name
                default = ... if parameter.default is parameter.empty else parameter.default
                if docs.get(name) and not FieldInfo.from_annotation(hint).description:
                    hint = Annotated[hint, Field(description=docs[name])]
                fields[field] = (Annotated[hint, Field(alias=name)], default)
        return create_model("Arguments", __base__=_Arguments, __config__=config, **fields)


def unwrap_partial(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


def _is_context(hint: object) -> bool:
    if get_origin(hint) in (Union, UnionType, Annotated):
        return any(_is_context(member) for member in get_args(hint))
    return (get_origin(hint) or hint) is ToolContext
