"""A click command from a function whose parameters are annotated with `Option` or `Argument`.

typer does the same, but takes longer to start than a small plan takes to find.
"""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, getdoc, signature
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click

from pyplan.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Argument:
    metavar: str
    help: str


class Option:
    """Without `flags`, the parameter `time_limit` is `--time-limit`. `parse` replaces the annotated type's own."""

    def __init__(
        self,
        *flags: str,
        help: str,
        metavar: str | None = None,
        min: int | None = None,
        max: int | None = None,
        parse: Callable[[str], Any] | None = None,
    ) -> None:
        self.flags, self.help, self.metavar = flags, help, metavar
        self.type = parse if min is None and max is None else click.IntRange(min, max)


def taking(metavar: str, text: str, *flags: str) -> Option:
    """An option that takes a value, in few enough letters to keep its parameter on one line."""
    return Option(*flags, metavar=metavar, help=text)


class _Command(click.Command):
    arguments: list[Argument]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.arguments:
            with formatter.section("Arguments"):
                formatter.write_dl([(argument.metavar.strip("[]"), argument.help) for argument in self.arguments])
        super().format_options(ctx, formatter)


def command_from(name: str, function: Callable[..., None]) -> click.Command:
    parameters = signature(function).parameters.values()

    def run(**values: Any) -> None:
        for option in command.params:
            # As from a shell variable that is not set.
            if option.metavar in ("FILE", "DIR") and values[str(option.name)] == "":
                raise InputError(f"{option.opts[0]}: is empty. Give a name.")
        function(**{key: (list(value) or None) if isinstance(value, tuple) else value for key, value in values.items()})

    command = _Command(name, callback=run, params=list(map(_click_parameter, parameters)), help=getdoc(function))
    command.arguments = [marker for each in parameters if isinstance(marker := get_args(each.annotation)[1], Argument)]
    return command


def _click_parameter(parameter: Parameter) -> click.Parameter:
    kind, marker = get_args(parameter.annotation)
    if get_origin(kind) is UnionType:
        (kind,) = set(get_args(kind)) - {NoneType}
    several, required = get_origin(kind) is list, parameter.default is Parameter.empty
    shared: dict[str, Any] = {
        "type": get_args(kind)[0] if several else kind,
        "required": required,
        "metavar": marker.metavar,
    }
    if not required and (parameter.default is not None or kind is bool):
        shared["default"] = parameter.default
    if isinstance(marker, Argument):
        return click.Argument([parameter.name], nargs=-1 if several else 1, **shared)
    flags = marker.flags or [f"--{parameter.name.replace('_', '-')}"]
    shared["type"] = marker.type or shared["type"]
    shown = kind is not bool and shared.get("default", "") != ""
    return click.Option(
        [*flags, parameter.name],
        help=marker.help,
        is_flag=kind is bool or None,
        multiple=several,
        show_default=shown,
        **shared,
    )
