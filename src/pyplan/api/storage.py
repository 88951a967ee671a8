"""Plan files. A rank that only loads a plan does not pay for importing the search."""

from pyplan.io.files import PathLike
from pyplan.io.results.plan_json import save_ranking
from pyplan.spec.plan import Ranking


def save(ranking: Ranking, path: PathLike) -> None:
    """Write a plan file, whole or not at all."""
    save_ranking(ranking, path)


def load(path: PathLike) -> Ranking:
    """Read a plan file."""
    from pyplan.io.results.plan_file import load_ranking  # It brings pydantic, which planning and saving do without.

    return load_ranking(path)
