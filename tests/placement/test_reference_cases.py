import json

import pytest

from pyplan.io.cases.placement import read_placement_case
from pyplan.placement import place
from pyplan.spec.budget import Budget


def test_a_tenth_of_the_effort_matches_dtfm_and_the_bound_holds(shared):
    paths = sorted((shared / "cases/placement").glob("*.json"))
    assert paths
    for path in paths:
        known = json.loads(path.read_text())["reference"]
        placement = place(read_placement_case(path).problem, Budget(effort=0.1))
        assert placement.cost <= known["dtfm_cost"] * (1 + 1e-6), path.name
        assert placement.lower_bound <= known["best_known_cost"] * (1 + 1e-6), path.name
        assert placement.given_cost == pytest.approx(known["identity_cost"]), path.name
