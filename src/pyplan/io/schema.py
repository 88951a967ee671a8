"""Checking a document against a pydantic schema, with one plain message for the first fault."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from pyplan.errors import InputError, quoted, suggestion
from pyplan.io.document import Document, FieldPath
from pyplan.io.printable import is_printable


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number.")
    return value


def _printable(text: str) -> str:
    if not is_printable(text):
        raise ValueError(f"{quoted(text)} holds a control character.")
    return text


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_flag)]
Name = Annotated[str, Field(min_length=1, max_length=253), AfterValidator(_printable)]


class FieldError(ValueError):
    """Raised by a validator about a field below the one that it checks."""

    def __init__(self, field: FieldPath, cause: str) -> None:
        super().__init__(cause)
        self.field = tuple(field)


def plain_key(key: str) -> str:
    """`Mem-Limit`, `mem limit` and `memLimit` as `mem_limit`."""
    return re.sub(r"[\s_-]+|(?<=[a-z]{2})(?=[A-Z][a-z])", "_", key.strip()).lower()


class Schema(BaseModel):
    """Fields in any letter case. An unknown field is refused: a misspelt one would fall silently to its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _with_plain_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = [field.alias or name for name, field in cls.model_fields.items()]
        fields: dict[str, Any] = {}
        for written, value in data.items():
            key = plain_key(str(written))
            if key in fields:
                raise FieldError([str(written)], "is given twice.")
            if key not in names and cls.model_config["extra"] == "forbid":
                raise FieldError([str(written)], f"is not a known field. {suggestion(key, names)}")
            fields[key] = value
        return fields


Value = TypeVar("Value")
AnySchema = TypeVar("AnySchema", bound=BaseModel)


def validate(document: Document, schema: type[AnySchema]) -> AnySchema:
    try:
        return schema.model_validate(document.data)
    except ValidationError as error:
        raise _first_fault(document, error) from None


def validate_as(document: Document, kind: type[Value], data: Any) -> Value:
    """`data`, which comes from the document, as a dataclass or a container of them."""
    # pydantic takes no config for a dataclass by itself, but does for an optional one.
    optional: Any = kind | None
    adapter: TypeAdapter[Value] = TypeAdapter(optional, config=ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(data)
    except ValidationError as error:
        raise _first_fault(document, error) from None


def _first_fault(document: Document, error: ValidationError) -> InputError:
    fault = error.errors(include_url=False)[0]
    below = getattr(fault.get("ctx", {}).get("error"), "field", ())
    return document.error((*fault["loc"], *below), _cause(fault))


def _cause(fault: ErrorDetails) -> str:
    kind, value = fault["type"], quoted(fault["input"])
    if kind == "missing":
        return "is missing."
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if fault["input"] is None:
        return "has no value."
    if kind in ("model_type", "dict_type", "dataclass_type"):
        return f"{value} should be fields with values, such as `name: value`."
    if kind in ("list_type", "tuple_type"):
        return f"{value} should be a list."
    if fault["msg"].startswith("Input should"):
        return f"{value}{fault['msg'].removeprefix('Input').partition(', unable')[0].partition(', got')[0]}."
    return f"{fault['msg'][0].lower()}{fault['msg'][1:]}."
