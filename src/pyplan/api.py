"""The functions that `pyplan` exports. They take names, paths and amounts as the command line does.

Each imports its own work, so that a rank which only loads a plan does not pay for the search.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyplan.errors import InputError, suggestion
from pyplan.io.amounts import batch_sequences, parsed, sequence_length
from pyplan.io.clusters import ClusterSource, load_cluster
from pyplan.io.files import PathLike
from pyplan.io.models import ModelSource, load_model
from pyplan.io.results.plan_json import ranking_json, save_ranking
from pyplan.io.units import parse_count, parse_seconds
from pyplan.spec.budget import Budget, Progress
from pyplan.spec.checks import require_choice, require_whole, require_within
from pyplan.spec.job import Job
from pyplan.spec.launchers import require_supported
from pyplan.spec.model import Model
from pyplan.spec.plan import DEFAULT_TOP, USUAL_MARGIN, Inputs, Plan, Ranking
from pyplan.spec.space import DIMENSIONS, Space

if TYPE_CHECKING:
    from pyplan.report.blocks import Block, Page
    from pyplan.rlhf.result import StepPlan

SOFTWARE = tuple(field.name for field in fields(Job) if field.name not in ("seq_len", "global_batch"))


def plan(
    model: ModelSource,
    cluster: ClusterSource,
    *,
    seq_len: int | str,
    global_batch: int | str,
    launcher: str = "",
    top: int = DEFAULT_TOP,
    tokens: int | str | None = None,
    deadline: float | str | None = None,
    calibration: PathLike | Mapping[str, float] | None = None,
    margin: float | None = None,
    seed: int = 0,
    effort: float = 1.0,
    time_limit: float | None = None,
    progress: Progress | None = None,
    **choices: Any,
) -> Ranking:
    """The best plans for a model on a cluster.

    `choices` describe the software (`precision`, `framework`, `attention`, `fused_norm`, `chunked_loss`,
    `tp_overlap`), and pin any field of a `Layout` to a value or to a list of them. With `tokens` and a `deadline`,
    in seconds or such as "30d", the cluster is resized to the fewest hosts that finish in time.
    Raises InputError for bad input, and InfeasibleError when nothing fits.
    """
    from pyplan.search.deadline import sized_for_deadline
    from pyplan.search.planner import rank_plans

    inputs, pins = resolve(model, cluster, seq_len, global_batch, launcher, calibration, margin, **choices)
    space, budget = Space(launcher=launcher, **pins), Budget(seed, effort, time_limit)
    if deadline is not None:
        if tokens is None:
            raise InputError("deadline: give the tokens to train on as well.")
        seconds = parsed("deadline", parse_seconds, deadline) if isinstance(deadline, str) else deadline
        require_within("deadline", seconds, 1, 1e12)
        inputs = sized_for_deadline(inputs, space, token_count(tokens), seconds)
    return rank_plans(inputs, space, top, budget, progress)


def estimate(
    model: ModelSource,
    cluster: ClusterSource,
    *,
    seq_len: int | str,
    global_batch: int | str,
    launcher: str = "",
    layers_per_stage: Sequence[int] | None = None,
    hosts: Sequence[str] | None = None,
    calibration: PathLike | Mapping[str, float] | None = None,
    margin: float | None = None,
    seed: int = 0,
    effort: float = 1.0,
    **choices: Any,
) -> Plan:
    """The plan for one layout, whether it fits or not: see its `fits`.

    `choices` describe the software as for `plan`, and give the fields of a `Layout`. `dp` defaults to all the
    devices that are left. Without `layers_per_stage` the planner splits the layers.
    """
    from pyplan.search.estimate import estimate_layout, layout_from

    inputs, given = resolve(model, cluster, seq_len, global_batch, launcher, calibration, margin, **choices)
    return estimate_layout(inputs, layout_from(given, inputs), layers_per_stage, hosts, launcher, Budget(seed, effort))


def allocate(
    step: PathLike,
    cluster: ClusterSource,
    *,
    actor: PathLike | Model | None = None,
    critic: PathLike | Model | None = None,
    reference: PathLike | Model | None = None,
    reward: PathLike | Model | None = None,
    global_batch: int | str | None = None,
    prompt_len: int | str | None = None,
    response_len: int | str | None = None,
    minibatches: int | str | None = None,
    epochs: int | str | None = None,
    offload: bool = True,
    min_devices: int = 4,
    precision: str = "bf16",
    chunked_loss: bool = False,
    calibration: PathLike | Mapping[str, float] | None = None,
    margin: float = 0.1,
    seed: int = 0,
    effort: float = 1.0,
    time_limit: float | None = None,
    progress: Progress | None = None,
) -> "StepPlan":
    """A mesh and a layout for each call of an RLHF `step`: "ppo", "grpo" or a file of calls.

    `global_batch` counts responses. A `reference` or a `reward` of "none" leaves that call out.
    Raises InputError for bad input, and InfeasibleError when nothing fits.
    """
    from pyplan.io.cases.rlhf import load_workflow
    from pyplan.rlhf import solve
    from pyplan.search.setting import Setting

    budget = Budget(seed, effort, time_limit)
    require_whole("min_devices", min_devices)
    require_choice("precision", precision, ("bf16", "fp16", "fp32"))
    models = {"actor": actor, "critic": critic, "reference": reference, "reward": reward}
    sizes = {"global_batch": global_batch, "prompt_len": prompt_len, "response_len": response_len}
    workflow = load_workflow(step, models, sizes | {"minibatches": minibatches, "epochs": epochs})
    # The setting gives the cluster and the software. Each call brings its own model and lengths.
    model = workflow.calls[0].role.model
    inputs, _ = resolve(model, cluster, 1, 1, "", calibration, margin, precision=precision, chunked_loss=chunked_loss)
    return solve.allocate(
        workflow, Setting(inputs), budget, min_devices=min_devices, offload=offload, progress=progress
    )


def export(plan: Plan | Ranking, to: str, folder: PathLike | None = None) -> dict[str, str]:
    """A launcher's files for a plan, or for a ranking's best, by name. With a `folder`, all are written or none.

    Raises InputError, with the reason, if the launcher cannot run the plan.
    """
    from pyplan.export.folder import write_folder
    from pyplan.export.launch import bundle_for, export_files
    from pyplan.export.torch_plan import PLAN_FILE
    from pyplan.search.estimate import ranking_of_one

    if not isinstance(plan, Plan | Ranking):
        raise InputError("plan: give a Plan or a Ranking. pyplan.load reads one from a file.")
    chosen, planned_for = (plan.best, plan.space.launcher) if isinstance(plan, Ranking) else (plan, None)
    files = export_files(chosen, bundle_for(chosen, to, planned_for), str(Path(folder or ".").absolute()))
    files[PLAN_FILE] = json.dumps(ranking_json(ranking_of_one(chosen, to)), allow_nan=False) + "\n"
    if folder is not None:
        write_folder(Path(folder), files)
    return files


def report(result: Plan | Ranking | PathLike, path: PathLike | None = None, *, figure: str | None = None) -> str:
    """The HTML page of a plan, a ranking or a result's file; or the SVG of one `figure`. It is written to `path`."""
    from pyplan.io.files import write_text
    from pyplan.report.render import html, svg

    page = report_page(result)
    text = html(page) if figure is None else svg(page, figure)
    if path is not None:
        write_text(path, text)
    return text


def report_page(result: Plan | Ranking | PathLike, number: int = 1, *, whole: bool = False) -> "Page":
    """Of plan `number`, where there are several. A trace needs the `whole` of its schedules."""
    from pyplan.io.document import read_document
    from pyplan.io.results.kinds import command_of, result_of
    from pyplan.io.results.plan_file import parse_ranking
    from pyplan.report.pages.plan import plan_page
    from pyplan.report.pages.stored_results import RESULTS

    if isinstance(result, Plan):
        return plan_page(result, None, _launch(result, ""), whole=whole)
    if isinstance(result, Ranking):
        if not 1 <= number <= len(result.plans):
            raise InputError(f"--plan: {number} is not between 1 and {len(result.plans)}, the plans that it holds.")
        chosen = result.plans[number - 1]
        return plan_page(chosen, result, _launch(chosen, result.space.launcher), whole=whole)
    if not isinstance(result, str | os.PathLike):
        raise InputError("result: give a Plan, a Ranking or the path of a file.")
    document = read_document(result)
    command = command_of(document)
    stored: Any = parse_ranking(document) if command == "plan" else result_of(document, RESULTS[command])
    if command != "plan" and number != 1:
        raise document.error((), f"--plan: the result of `pyplan {command}` has no ranked plans.")
    try:
        return report_page(stored, number, whole=whole) if command == "plan" else stored.page()
    except InputError as error:
        raise document.error((), str(error)) from None


def _launch(plan: Plan, planned_for: str) -> "list[Block]":
    """The command of the launcher that was planned for, or else of the first that can run the plan."""
    from pyplan.export.launch import EXPORTERS, launch_command
    from pyplan.report.blocks import Code, Facts

    reasons = []
    for launcher in [planned_for] if planned_for else EXPORTERS:
        try:
            command = launch_command(plan, launcher, planned_for)
        except InputError as error:
            reasons.append((launcher, str(error)))
            continue
        files = f"`pyplan export --to {launcher}` writes it with the files that it needs."
        return [f"Each host runs this command for {launcher}. {files}", Code(command)]
    advice = "No launcher runs this plan as it is. Plan with `--for LAUNCHER` to get the best one that does."
    return [reasons[0][1]] if planned_for else [advice, Facts(reasons, folded="Each launcher's reason")]


def save(ranking: Ranking, path: PathLike) -> None:
    """Write a plan file, whole or not at all."""
    save_ranking(ranking, path)


def load(path: PathLike) -> Ranking:
    """Read a plan file."""
    from pyplan.io.results.plan_file import load_ranking

    return load_ranking(path)


def resolve(
    model: ModelSource,
    cluster: ClusterSource,
    seq_len: int | str,
    global_batch: int | str,
    launcher: str = "",
    calibration: PathLike | Mapping[str, float] | None = None,
    margin: float | None = None,
    **choices: Any,
) -> tuple[Inputs, dict[str, Any]]:
    """The inputs, and those of the `choices` that concern the layout. A choice of None is none."""
    given = {name: value for name, value in choices.items() if value is not None}
    for name in choices:
        if name not in (*SOFTWARE, *DIMENSIONS):
            raise InputError(f"{name}: is not a setting. {suggestion(name, (*SOFTWARE, *DIMENSIONS))}")
    length = sequence_length(seq_len)
    software: dict[str, Any] = {"framework": Space(launcher=launcher).rules.framework} | {
        k: v for k, v in given.items() if k in SOFTWARE
    }
    hardware = load_cluster(cluster)
    if software.get("precision") != "fp32" and not all(group.accelerator.has_flash for group in hardware.groups):
        software.setdefault("attention", "fused")
    job = Job(seq_len=length, global_batch=batch_sequences(global_batch, length), **software)
    constants = {}
    if calibration is not None:
        from pyplan.io.calibration_file import load_calibration

        constants = load_calibration(calibration)
    inputs = Inputs(load_model(model), hardware, job, constants, USUAL_MARGIN if margin is None else margin)
    require_supported(launcher, inputs.model, job)
    return inputs, {name: value for name, value in given.items() if name in DIMENSIONS}


def token_count(tokens: int | str) -> int:
    """`2T` is 2 * 10^12."""
    count = parsed("tokens", parse_count, tokens)
    require_whole("tokens", count, most=10**18)
    return count
