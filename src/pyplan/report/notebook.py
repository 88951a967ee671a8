"""Results that draw themselves in a notebook."""

from pyplan.report.pages.plan import plan_page
from pyplan.report.pages.schedule import schedule_page
from pyplan.report.render import html
from pyplan.schedule import Schedule
from pyplan.spec.plan import Plan, Ranking


def notebook_html(result: Plan | Ranking | Schedule) -> str:
    if isinstance(result, Schedule):
        return html(schedule_page(result), fragment=True)
    return html(plan_page(result.best, result) if isinstance(result, Ranking) else plan_page(result), fragment=True)
