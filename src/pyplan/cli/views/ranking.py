"""The answer of `pyplan plan`."""

from rich.console import RenderableType

from pyplan.cli.terminal import labelled
from pyplan.cli.views.plan import caveats, details, heading, plans_table
from pyplan.cli.views.training import Training
from pyplan.spec.plan import Ranking


def ranking_view(ranking: Ranking, training: Training | None = None) -> list[RenderableType]:
    best = ranking.best
    lines = [*details(best), *(("Idle", note) for note in ranking.notes)]
    if training:
        lines.append(("Training", training.sentence(best)))
    lines += [("Search", search_sentence(ranking)), *caveats(best)]
    return [*heading(best.inputs), "", plans_table(ranking.plans), "", labelled(lines)]


def search_sentence(ranking: Ranking) -> str:
    considered = ranking.simulated + sum(ranking.rejected.values())
    unfinished = "" if ranking.complete else "; the budget ran out first (see --effort)"
    gap = f"{ranking.gap:.1%} above" if ranking.gap < 1 else f"{ranking.gap + 1:.1f} times"
    return f"plan 1 is {gap} the lower bound; {ranking.simulated:,} of {considered:,} layouts simulated{unfinished}"
