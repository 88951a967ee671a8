"""What a finalist gets that the other layouts do not: placement, the schedule search, and each replica simulated."""

from dataclasses import replace

from pyplan.cost.stages import even_split
from pyplan.search.arrangements import Arrangements
from pyplan.search.assess import Assessment
from pyplan.search.plans import plan_of
from pyplan.search.refine import climbed, placed
from pyplan.spec.budget import Budget
from pyplan.spec.plan import Plan
from pyplan.spec.plan_parts import PlacementSummary

SCHEDULE_EFFORT = 0.05
# The even split gets the schedule search if it starts within this multiple of the planner's.
EVEN_SPLIT_SLACK = 1.1
# The work spent on changes to the order of the hosts, in the units of `Trial.work`.
CLIMB_WORK = 400


def finished(found: Assessment, arrangements: Arrangements, budget: Budget, *, thorough: bool = True) -> Plan:
    """Only a `thorough` finish exchanges hosts, and compares their order with the given one."""
    setting, layout = found.trial.setting, found.trial.layout
    has_few_orders = arrangements.every(layout) is not None
    history = [found] if has_few_orders else [found, placed(found, budget)]
    if setting.uniform or not thorough:
        return plan_of(polished(history[-1], budget))
    if not has_few_orders:
        history += climbed(history[-1], CLIMB_WORK * budget.effort, budget.seed)
    given = found.trial.on(arrangements.given(layout)).attempt().found
    options = [polished(option, budget) for option in (history[-1], given) if option]
    best = min(options, key=lambda option: option.step_seconds)
    seconds = sorted({step.step_seconds for step in (*history, best)}, reverse=True)
    given_seconds = options[-1].step_seconds if given else None
    return plan_of(best, PlacementSummary(given_order_seconds=given_seconds, history=tuple(seconds)))


def polished(found: Assessment, budget: Budget) -> Assessment:
    """The planner's split knows nothing of the links, so on uneven hosts the even one competes with it."""
    trial, best = found.trial, scheduled(found, budget)
    even = even_split(trial.setting.model.layers, trial.layout.stages)
    if trial.setting.uniform or even == found.split or min(even) < trial.layout.recompute_layers:
        return best
    rival = trial.assess(even)
    if not rival.fits or rival.step_seconds > EVEN_SPLIT_SLACK * found.step_seconds:
        return best
    return min(best, scheduled(rival, budget), key=lambda option: option.step_seconds)


def scheduled(found: Assessment, budget: Budget) -> Assessment:
    """A launcher that takes no order from outside runs its own, so that is what must be predicted."""
    search = (
        replace(budget, effort=budget.effort * SCHEDULE_EFFORT) if found.trial.setting.launcher.takes_orders else None
    )
    better = found.trial.assess(found.split, search, each_replica=True)
    return better if better.step_seconds <= found.step_seconds and (better.fits or not found.fits) else found
