"""Predictions for a table of runs, and their errors where the runs were measured."""

from statistics import median
from typing import Any

from rich.console import RenderableType

from pyplan.cli.terminal import table
from pyplan.cost.accuracy import MEMORY_ERRORS, TIME_ERRORS
from pyplan.cost.constants import shipped_calibration, value_of
from pyplan.errors import PyplanError
from pyplan.io.runs import RunRow
from pyplan.search.estimate import assess_run
from pyplan.spec.hardware import GIB
from pyplan.spec.wording import counted, number

Prediction = dict[str, Any]
FIGURES = ("step_seconds", "peak_allocated_gib", "peak_reserved_gib")
SHOWN_CONSTANTS = 8


def predictions(rows: list[RunRow], calibration: dict[str, float]) -> list[Prediction]:
    """A row that cannot be modelled gets nulls and an `error`."""
    return [{"id": row.id} | _prediction(row, calibration) for row in rows]


def _prediction(row: RunRow, calibration: dict[str, float]) -> Prediction:
    failed = dict.fromkeys((*FIGURES, "fits"))
    if not row.run:
        return failed | {"error": row.error}
    try:
        found = assess_run(row.run, calibration)
    except PyplanError as error:
        return failed | {"error": f"{row.place}: {error}"}
    memory = found.runs[0].memory
    figures = found.step_seconds, float(memory.allocated.max()) / GIB, float(memory.reserved.max()) / GIB
    errors = {"time_error": TIME_ERRORS[row.run.inputs.job.framework].median, "memory_error": MEMORY_ERRORS.median}
    return dict(zip(FIGURES, figures, strict=True)) | {"fits": found.fits} | errors


def median_errors(rows: list[RunRow], predicted: list[Prediction]) -> dict[str, float | None]:
    pairs = [(row.run, said) for row, said in zip(rows, predicted, strict=True) if row.run and "error" not in said]
    time = [said["step_seconds"] / run.step_seconds for run, said in pairs if run.step_seconds]
    memory = [said["peak_allocated_gib"] * GIB / run.peak_allocated for run, said in pairs if run.peak_allocated]
    memory += [said["peak_reserved_gib"] * GIB / run.peak_reserved for run, said in pairs if run.peak_reserved]
    return {
        name: median(abs(r - 1) for r in ratios) if ratios else None
        for name, ratios in (("time", time), ("memory", memory))
    }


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
