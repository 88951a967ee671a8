"""`pyplan report`."""

from os.path import realpath
from typing import Annotated

from pyplan.cli.options import Json
from pyplan.cli.outputs import check_output
from pyplan.cli.parameters import Argument, Option, taking
from pyplan.errors import InputError


def command(
    path: Annotated[
        str, Argument(metavar="FILE", help="A plan file, or the --json of place, schedule or allocate; or -.")
    ],
    output: Annotated[str | None, taking("FILE", "Write the page.", "--output", "-o")] = None,
    svg: Annotated[str | None, taking("FILE", "Write one figure.")] = None,
    figure: Annotated[str | None, taking("NAME", "Which one, such as memory. Default: the timeline.")] = None,
    trace: Annotated[str | None, taking("FILE", "Write the timeline as a trace for Perfetto.")] = None,
    number: Annotated[int, Option("--plan", metavar="N", help="Which of the ranked plans, from 1.")] = 1,
    as_json: Json = False,
) -> None:
    """Draw a result as one page that works offline.

    \b
    Examples:
      pyplan report plan.json -o plan.html
      pyplan report plan.json --svg memory.svg --figure memory
      pyplan report plan.json --plan 2 --trace step.json
      pyplan place examples/placement-regions.yaml --json | pyplan report - -o p.html
    """
    from pyplan.api.reporting import report_page
    from pyplan.cli.terminal import show, show_json
    from pyplan.io.files import write_text
    from pyplan.report import render
    from pyplan.report.events import trace_json

    targets = {name: file for name, file in (("page", output), ("svg", svg), ("trace", trace)) if file is not None}
    if figure is not None and svg is None:
        raise InputError("--figure: give --svg FILE as well.")
    if not targets:
        raise InputError("Say what to write: -o page.html, --svg figure.svg or --trace trace.json.")
    if len({realpath(file) for file in targets.values()}) < len(targets):
        raise InputError("Two outputs have one name. Give each its own.")
    check_output(output, "HTML", path, advice="--svg writes a picture.")
    check_output(svg, "SVG", path)
    check_output(trace, "JSON", path)
    page = report_page(path, number, whole=trace is not None)
    if trace is not None and not page.events:
        raise InputError("--trace: a placement has no timeline.")
    writers = {
        "page": lambda: render.html(page),
        "svg": lambda: render.svg(page, figure),
        "trace": lambda: trace_json(page.events),
    }
    for file, text in [(file, writers[name]()) for name, file in targets.items()]:
        write_text(file, text)
    if as_json:
        show_json({name: targets.get(name) for name in writers} | {"figures": list(page.figures)})
    else:
        show(*(f"Wrote {file}." for file in targets.values()), f"Figures for --svg: {', '.join(page.figures)}.")
