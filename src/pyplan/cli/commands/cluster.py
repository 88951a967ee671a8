"""`pyplan cluster`."""

from typing import Annotated

from pyplan.cli.options import Json
from pyplan.cli.outputs import check_output
from pyplan.cli.parameters import Argument, Option
from pyplan.errors import InputError


def command(
    parts: Annotated[
        list[str] | None, Argument(metavar="PART...", help="Files, shorthands, an accelerator, or hints.")
    ] = None,
    output: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write YAML to edit.")] = None,
    listing: Annotated[bool, Option("--list", help="List the built-in accelerators.")] = False,
    as_json: Json = False,
) -> None:
    """Merge a cluster's files, and show what they say and lack.

    It reads hostfiles, sinfo, scontrol show nodes, topology.conf, kubectl get
    nodes, nvidia-smi topo -m, nccl-tests logs, iperf3's JSON and CSV tables of
    links. For the other commands, join the same parts with +.

    \b
    Examples:
      pyplan cluster sinfo.txt topology.conf nccl.log -o cluster.yaml
      pyplan cluster hostfile H100 network_per_device=200G
      pyplan cluster 32xH100@east 16xH100@west iperf3.json
    """
    from pyplan.cli.terminal import show, show_json, stored_in
    from pyplan.cli.views.cluster import sheets_json, sheets_view, survey_json, survey_view
    from pyplan.io.clusters.file_writer import cluster_yaml
    from pyplan.io.clusters.merge import survey_cluster
    from pyplan.io.files import write_text

    if listing:
        return show_json(sheets_json()) if as_json else show(*sheets_view())
    if not parts:
        raise InputError("cluster: give files or a shorthand. `pyplan cluster --list` shows the accelerators.")
    # A cluster file may be written over itself, with what the other parts add.
    check_output(output, "YAML", *(part for part in parts if not part.lower().endswith((".yaml", ".yml"))))
    survey = survey_cluster(parts)
    if not survey.missing:
        survey.cluster()  # Whatever would stop a plan stops this too.
    if output:
        write_text(output, cluster_yaml(survey))
    if as_json:
        return show_json(survey_json(survey))
    return show(*survey_view(survey), *stored_in(output))
