"""What a user should be told about the best plan: the hosts that it leaves idle, and what using them would cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pyplan.search.finish import finished
from pyplan.search.leaders import Leaders
from pyplan.search.ranking import LayoutSearch
from pyplan.spec.budget import Budget
from pyplan.spec.plan import Plan

COMPARISON_EFFORT = 0.05
NAMED_HOSTS = 3


def notes_on(best: Plan, search: LayoutSearch, budget: Budget) -> Iterator[str]:
    cluster, idle = best.inputs.cluster, best.idle_hosts
    if best.layout.devices == cluster.devices:
        return
    unused = f"{cluster.devices - best.layout.devices:,} of {cluster.devices:,} devices stay idle"
    groups = [cluster.host_groups[cluster.host_numbers[host]] for host in idle]
    if 0 < len(idle) <= NAMED_HOSTS:
        unused += f" ({', '.join(idle)})"
    elif len(cluster.groups) > 1:
        kinds = Counter(" in ".join(filter(None, (group.accelerator.name, group.site))) for group in groups)
        if len(kinds) <= NAMED_HOSTS:
            unused += f" (hosts: {', '.join(f'{count} of {kind}' for kind, count in kinds.items())})"
    small = replace(budget, effort=budget.effort * COMPARISON_EFFORT)
    whole = search.among(search.shapes.table.devices == cluster.devices, Leaders(1), small).run()
    if not whole:
        yield f"{unused}: no layout on all of them suits this model and batch, and fits."
        return
    other = finished(whole, search.arrangements, small)
    loss = other.step_seconds / best.step_seconds - 1
    yield f"{unused}: the best plan found on all of them ({other.layout}) takes {loss:.1%} longer."
