"""`pyplan plan`."""

from typing import Annotated, Any

from pyplan.cli.job_options import ClusterName, GlobalBatch, ModelName, Output, SeqLen, job_arguments, with_job_options
from pyplan.cli.options import Effort, Json, Seed, TimeLimit
from pyplan.cli.outputs import check_output
from pyplan.cli.parameters import Option


@with_job_options
def command(
    model: ModelName,
    cluster: ClusterName,
    seq_len: SeqLen,
    global_batch: GlobalBatch,
    output: Output = None,
    as_json: Json = False,
    top: Annotated[int, Option(metavar="N", help="How many plans to rank.")] = 5,
    tokens: Annotated[str | None, Option(metavar="N", help="Tokens to train on, such as 2T.")] = None,
    deadline: Annotated[
        str | None, Option(metavar="TIME", help="Use the fewest hosts that finish in, say, 30d.")
    ] = None,
    price: Annotated[str | None, Option(metavar="X", help="The price of one device for an hour.")] = None,
    seed: Seed = 0,
    effort: Effort = 1.0,
    time_limit: TimeLimit = None,
    **options: Any,
) -> None:
    """Rank the plans for a model on a cluster.

    A layout's option pins it to a value, or to a list such as --tp 4,8.

    \b
    Examples:
      pyplan plan llama-3-70b 256xH100 --seq-len 8192 --global-batch 1024
      pyplan plan config.json cluster.yaml --seq-len 8k --global-batch 4M \\
        --for megatron --tp 4,8 -o plan.json
      pyplan plan llama-3-8b H100 --seq-len 8k --global-batch 4M \\
        --tokens 2T --deadline 30d --price 2.5
    """
    from pyplan.api.planning import plan
    from pyplan.api.storage import save
    from pyplan.cli.terminal import search_and_show, show, show_json, stored_in
    from pyplan.cli.views.ranking import ranking_view
    from pyplan.cli.views.training import Training
    from pyplan.io.results.plan_json import ranking_json
    from pyplan.spec.plan import Ranking

    check_output(output, "JSON", model, cluster, options["calibration"], advice="`pyplan report` then draws it.")
    training = Training.asked(tokens, price)
    arguments = job_arguments(options, lists=True)
    arguments |= {"seq_len": seq_len, "global_batch": global_batch, "top": top}
    arguments |= {"tokens": tokens, "deadline": deadline, "seed": seed, "effort": effort, "time_limit": time_limit}

    def present(ranking: Ranking) -> None:
        if output:
            save(ranking, output)
        if as_json:
            show_json(ranking_json(ranking) | ({"training": training.figures(ranking.best)} if training else {}))
        else:
            show(*ranking_view(ranking, training), *stored_in(output))

    search_and_show("Planning", lambda progress: plan(model, cluster, progress=progress, **arguments), present)
