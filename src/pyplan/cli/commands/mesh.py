"""`pyplan mesh`."""

from typing import TYPE_CHECKING, Annotated

from pyplan.cli.options import Json
from pyplan.cli.parameters import Argument, Option
from pyplan.errors import InputError

if TYPE_CHECKING:
    from pyplan.spec.mesh import DeviceMesh


def command(
    cluster: Annotated[
        str, Argument(metavar="CLUSTER", help="A shorthand such as 32xH100, a file, or a Slurm host list.")
    ],
    name: Annotated[str | None, Argument(metavar="[MESH]", help="A mesh of it; all of it by default.")] = None,
    devices_per_host: Annotated[int | None, Option(metavar="N", help="For a Slurm host list; 8 by default.")] = None,
    min_devices: Annotated[int, Option(metavar="N", help="The smallest sub-mesh.")] = 4,
    split: Annotated[int | None, Option(metavar="N", help="Also part it after so many devices.")] = None,
    top: Annotated[int, Option(metavar="N", min=0, max=10**6, help="List this many sub-meshes.")] = 32,
    as_json: Json = False,
) -> None:
    """List a mesh's sub-meshes and parallel strategies.

    \b
    Examples:
      pyplan mesh 16xH100
      pyplan mesh 'slurmd-[01,11,13-14]' 'slurmd-[11,13]' --split 8
    """
    from pyplan.cli.terminal import show, show_json
    from pyplan.cli.views.mesh import mesh_json, mesh_view

    whole = _whole(cluster, devices_per_host)
    mesh = whole if name is None else whole.named(name)
    halves = () if split is None else mesh.split(split)
    if as_json:
        show_json(mesh_json(mesh, min_devices, top, halves))
    else:
        show(*mesh_view(mesh, min_devices, top, halves))


def _whole(cluster: str, devices_per_host: int | None) -> "DeviceMesh":
    from pyplan.io.clusters import load_cluster
    from pyplan.io.files import names_a_file
    from pyplan.spec.mesh import DeviceMesh

    if cluster.strip().isdigit():
        raise InputError(f"cluster: {cluster[:20]} may be hosts or devices. Write 32xH100, or 'host[0-3]'.")
    # A host's name starts with a letter, and a shorthand with its count.
    listed = not names_a_file(cluster) and ("[" in cluster or not cluster.strip()[:1].isdigit())
    return DeviceMesh.of(cluster if listed else load_cluster(cluster), devices_per_host)
