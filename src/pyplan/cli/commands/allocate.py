"""`pyplan allocate`."""

from typing import Annotated, Any

from pyplan.cli.job_options import ClusterName
from pyplan.cli.options import Effort, Json, Seed, TimeLimit
from pyplan.cli.parameters import Argument, Option


def _option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text)


def command(
    step: Annotated[str, Argument(metavar="STEP", help="ppo, grpo, or a file of calls.")],
    cluster: ClusterName,
    actor: Annotated[str | None, _option("MODEL", "A built-in name, or a config.json or its folder.")] = None,
    critic: Annotated[str | None, _option("MODEL", "By default the actor's model.")] = None,
    reference: Annotated[str | None, _option("MODEL", "By default the actor's model; or none.")] = None,
    reward: Annotated[str | None, _option("MODEL", "By default the critic's or the actor's; or none.")] = None,
    global_batch: Annotated[str | None, _option("N", "Responses in a step: prompts times samples of each.")] = None,
    prompt_len: Annotated[str | None, _option("N", "Tokens in a prompt.")] = None,
    response_len: Annotated[str | None, _option("N", "Tokens in a response.")] = None,
    minibatches: Annotated[str | None, _option("N", "Updates in one pass over the batch; 1 by default.")] = None,
    epochs: Annotated[str | None, _option("N", "Passes over the batch; 1 by default.")] = None,
    offload: Annotated[bool, Option(help="Frozen models may wait in the hosts' memory.")] = True,
    min_devices: Annotated[int, Option(metavar="N", help="The smallest mesh.")] = 4,
    precision: Annotated[str, _option("NAME", "bf16 (default), fp16 or fp32.")] = "bf16",
    chunked_loss: Annotated[bool, Option("--chunked-loss", help="Never hold all the logits.")] = False,
    calibration: Annotated[str | None, _option("FILE", "Constants from `pyplan calibrate`.")] = None,
    margin: Annotated[str, _option("SHARE", "The memory to keep free; 10% by default.")] = "10%",
    output: Annotated[str | None, _option("FILE", "Store the allocations as AReaL does.", "--output", "-o")] = None,
    seed: Seed = 0,
    effort: Effort = 1.0,
    time_limit: TimeLimit = None,
    json: Json = False,
) -> None:
    """Give each call of an RLHF step a mesh and a layout.

    \b
    Examples:
      pyplan allocate ppo 64xH100 --actor llama-3-70b --critic llama-3-8b \\
          --global-batch 512 --prompt-len 1k --response-len 1k
      pyplan allocate examples/rlhf-distillation.yaml 32xH100
    """
    from json import dumps

    from pyplan.api.allocation import allocate
    from pyplan.cli.terminal import search_and_show, show_json
    from pyplan.cli.views.allocation import print_step
    from pyplan.cli.views.allocation_json import step_json
    from pyplan.io.amounts import parsed
    from pyplan.io.files import write_text
    from pyplan.io.units import parse_share
    from pyplan.rlhf.result import StepPlan

    arguments: dict[str, Any] = {
        **{"actor": actor, "critic": critic, "reference": reference, "reward": reward},
        **{"global_batch": global_batch, "prompt_len": prompt_len, "response_len": response_len},
        **{"minibatches": minibatches, "epochs": epochs, "offload": offload, "min_devices": min_devices},
        **{"precision": precision.strip().lower(), "chunked_loss": chunked_loss, "calibration": calibration},
        **{"margin": parsed("margin", parse_share, margin), "seed": seed, "effort": effort, "time_limit": time_limit},
    }

    def present(plan: StepPlan) -> None:
        if output is not None:
            write_text(output, dumps([allocation.to_dict() for allocation in plan.allocations]) + "\n")
        if json:
            show_json(step_json(plan))
        else:
            print_step(plan)

    search_and_show("Allocating", lambda progress: allocate(step, cluster, progress=progress, **arguments), present)
