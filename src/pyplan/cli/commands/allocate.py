"""`pyplan allocate`."""

import json
from typing import Annotated, Any

from pyplan.cli.job_options import ClusterName
from pyplan.cli.options import Effort, Json, Seed, TimeLimit
from pyplan.cli.outputs import check_output
from pyplan.cli.parameters import Argument, Option, taking


def command(
    step: Annotated[str, Argument(metavar="STEP", help="ppo, grpo, or a file of calls.")],
    cluster: ClusterName,
    actor: Annotated[str | None, taking("MODEL", "A built-in name, or a config.json or its folder.")] = None,
    critic: Annotated[str | None, taking("MODEL", "By default the actor's model.")] = None,
    reference: Annotated[str | None, taking("MODEL", "By default the actor's model; or none.")] = None,
    reward: Annotated[str | None, taking("MODEL", "By default the critic's or the actor's; or none.")] = None,
    global_batch: Annotated[str | None, taking("N", "Responses in a step: prompts times samples of each.")] = None,
    prompt_len: Annotated[str | None, taking("N", "Tokens in a prompt.")] = None,
    response_len: Annotated[str | None, taking("N", "Tokens in a response.")] = None,
    minibatches: Annotated[str | None, taking("N", "Updates in one pass over the batch; 1 by default.")] = None,
    epochs: Annotated[str | None, taking("N", "Passes over the batch; 1 by default.")] = None,
    no_offload: Annotated[bool, Option(help="Keep the frozen models on their devices.")] = False,
    min_devices: Annotated[int, taking("N", "The smallest mesh.")] = 4,
    precision: Annotated[str, taking("NAME", "bf16, fp16 or fp32.")] = "bf16",
    chunked_loss: Annotated[bool, Option("--chunked-loss", help="Never hold all the logits.")] = False,
    calibration: Annotated[str | None, taking("FILE", "Constants from `pyplan calibrate`.")] = None,
    margin: Annotated[str, taking("SHARE", "The memory to keep free.")] = "10%",
    output: Annotated[str | None, taking("FILE", "Store the allocations as AReaL does.", "--output", "-o")] = None,
    seed: Seed = 0,
    effort: Effort = 1.0,
    time_limit: TimeLimit = None,
    as_json: Json = False,
) -> None:
    """Give each call of an RLHF step a mesh and a layout.

    \b
    Examples:
      pyplan allocate ppo 64xH100 --actor llama-3-70b --critic llama-3-8b \\
          --global-batch 512 --prompt-len 1k --response-len 1k
      pyplan allocate examples/rlhf-distillation.yaml 32xH100
    """
    from pyplan.api.allocation import allocate
    from pyplan.cli.terminal import search_and_show, show_json, stored_in
    from pyplan.cli.views.allocation import print_step
    from pyplan.cli.views.allocation_json import step_json
    from pyplan.io.files import write_text
    from pyplan.rlhf.result import StepPlan

    check_output(output, "JSON", step, cluster, actor, critic, reference, reward, calibration)
    arguments: dict[str, Any] = {
        **{"actor": actor, "critic": critic, "reference": reference, "reward": reward},
        **{"global_batch": global_batch, "prompt_len": prompt_len, "response_len": response_len},
        **{"minibatches": minibatches, "epochs": epochs, "offload": not no_offload, "min_devices": min_devices},
        **{"precision": precision.strip().lower(), "chunked_loss": chunked_loss, "calibration": calibration},
        **{"margin": margin, "seed": seed, "effort": effort, "time_limit": time_limit},
    }

    def present(plan: StepPlan) -> None:
        if output is not None:
            write_text(output, json.dumps([allocation.to_dict() for allocation in plan.allocations]) + "\n")
        if as_json:
            show_json(step_json(plan))
        else:
            print_step(plan, stored_in(output))

    search_and_show("Allocating", lambda progress: allocate(step, cluster, progress=progress, **arguments), present)
