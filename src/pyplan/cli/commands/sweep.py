"""`pyplan sweep`."""

from typing import Annotated, Any

from pyplan.cli.job_options import job_arguments, with_job_options
from pyplan.cli.options import Effort, Json, Seed
from pyplan.cli.parameters import Option


def _values(metavar: str, what: str) -> Any:
    return Option(metavar=metavar, help=f"{what}: several with commas, or repeat the option.")


@with_job_options
def command(
    model: Annotated[list[str], _values("MODEL", "Models")],
    cluster: Annotated[list[str], _values("CLUSTER", "Clusters")],
    seq_len: Annotated[list[str], _values("N", "Sequence lengths")],
    global_batch: Annotated[list[str], _values("N", "Batches")],
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="A .csv or a .jsonl file.")],
    workers: Annotated[
        int | None, Option(metavar="N", min=1, max=1024, help="Local processes. Default: one a core.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    seed: Seed = 0,
    effort: Effort = 1.0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Plan a grid of models, clusters, lengths and batches.

    An interrupted sweep goes on when the same command is run again.

    \b
    Example:
      pyplan sweep --model llama-3-8b,llama-3-70b --cluster 64xH100,256xH100 \\
        --seq-len 8k --global-batch 2M,4M -o sweep.csv
    """
    from pyplan.cli.sweeping import run_sweep, sweep_jobs
    from pyplan.cli.terminal import search_and_show, show, show_json
    from pyplan.cli.views.sweep import sweep_view
    from pyplan.spec.budget import Budget

    def present(rows: list[dict[str, Any]]) -> None:
        if as_json:
            show_json(rows)
        else:
            show(*sweep_view(rows), f"Stored in {output}.")

    jobs = sweep_jobs(model, cluster, seq_len, global_batch, job_arguments(options, lists=True), Budget(seed, effort))
    search_and_show("Sweeping", lambda progress: run_sweep(jobs, output, workers, scheduler, progress), present)
