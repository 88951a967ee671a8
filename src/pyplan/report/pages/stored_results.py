"""The results that have a page, other than plans, by the command that prints them."""

from pyplan.report.pages.allocation import AllocationResult
from pyplan.report.pages.placement import PlacementResult
from pyplan.report.pages.schedule import ScheduleResult

RESULTS: dict[str, type[PlacementResult | ScheduleResult | AllocationResult]] = {
    "place": PlacementResult,
    "schedule": ScheduleResult,
    "allocate": AllocationResult,
}
