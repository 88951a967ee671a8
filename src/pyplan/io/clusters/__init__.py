"""A cluster from a shorthand, from pyplan's own file, or from what other tools print.

`parts` splits the user's argument, and `detection` gives each file to its reader in `formats`, which returns `Facts`.
`merge` joins those into a `Survey`, with `wiring`, `collectives` and `links` filling in what they know. A survey that
lacks nothing gives the `Cluster`.
"""

from pyplan.io.clusters.load import ClusterSource, load_cluster

__all__ = ["ClusterSource", "load_cluster"]
