from collections import defaultdict

import numpy as np

from bench.accuracy import errors_by_source
from pyplan.cost.accuracy import CHECKED_TIME_ERRORS, MEMORY_ERRORS


def test_the_errors_that_users_are_told_are_those_on_the_published_check_runs(shared):
    pooled = defaultdict(list)
    for source in errors_by_source(shared / "runs/runs.csv").values():
        pooled[source["framework"]] += source["time"]
        pooled["memory"] += source["memory"]
    for name, told in (*CHECKED_TIME_ERRORS.items(), ("memory", MEMORY_ERRORS)):
        assert min(told - np.percentile(pooled[name], [50, 90])) >= 0, name
        assert max(told - np.percentile(pooled[name], [50, 90])) < 0.02, name
