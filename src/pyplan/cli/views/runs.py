"""The answers of `pyplan estimate --runs` and `pyplan calibrate`."""

from typing import Any

from rich.console import RenderableType

from pyplan.api.runs import FIGURES, Prediction, median_errors
from pyplan.cli.terminal import table
from pyplan.cost.accuracy import MEMORY_ERRORS
from pyplan.cost.constants import shipped_calibration, value_of
from pyplan.io.runs import RunRow
from pyplan.spec.wording import counted, number

SHOWN_CONSTANTS = 8


def predictions_view(rows: list[RunRow], predicted: list[Prediction]) -> list[RenderableType]:
    lines = [
        (
            said["id"],
            f"{number(said['step_seconds'])} ±{said['time_error']:.0%}",
            *(f"{said[name]:.1f}" for name in FIGURES[1:]),
            "yes" if said["fits"] else "no",
        )
        for said in predicted
        if "error" not in said
    ]
    headers = "run", "step s", f"allocated GiB ±{MEMORY_ERRORS.median:.0%}", "reserved GiB", "fits"
    measured = [
        f"Median {name} error: {error:.1%}."
        for name, error in median_errors(rows, predicted).items()
        if error is not None
    ]
    return [table(headers, lines), *measured, *(said["error"] for said in predicted if "error" in said)]


def calibration_json(
    rows: list[RunRow], before: list[Prediction], after: list[Prediction], constants: dict[str, float]
) -> dict[str, Any]:
    errors = {"before": median_errors(rows, before), "after": median_errors(rows, after)}
    return {"runs": len(rows), "median_error": errors, "constants": constants}


def calibration_view(summary: dict[str, Any]) -> list[RenderableType]:
    before, after = (summary["median_error"][when] for when in ("before", "after"))
    errors = [(name, f"{before[name]:.1%}", f"{after[name]:.1%}") for name in before if before[name] is not None]
    changes = [(key, value_of(key, shipped_calibration()), value) for key, value in summary["constants"].items()]
    changes.sort(key=lambda change: -max(change[1:]) / min(change[1:]))
    return [
        table((f"Median error on these {counted(summary['runs'], 'run')}", "before", "after"), errors),
        "",
        table(
            ("Constants that moved most", "before", "after"),
            [(key, f"{old:.3g}", f"{new:.3g}") for key, old, new in changes[:SHOWN_CONSTANTS]],
        ),
        "",
        "Runs that were not fitted will be further off than these.",
    ]
