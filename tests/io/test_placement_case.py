import json

import numpy as np
import pytest

from pyplan.errors import InputError
from pyplan.io.cases.placement import read_placement_case

GRID = {"stages": 2, "replicas": 1, "gradient_gigabytes": 2, "activation_gigabytes": 0.5}
MATRICES = {"latency_ms": [[0, 5.0], [7.0, 0]], "bandwidth_gbps": [[0, 8.0], [16.0, 0]]}
LINK = {"latency_ms": 1, "bandwidth_gbps": 8}
TIERS = {"latency_ms": None, "bandwidth_gbps": None, "devices": 8}


@pytest.fixture
def read(tmp_path):
    def run(text=None, **fields):
        path = tmp_path / "case"
        path.write_text(text or json.dumps(GRID | MATRICES | fields), encoding="utf-8")
        return read_placement_case(path).problem

    return run


def test_units_become_seconds_and_bytes(read):
    problem = read(reference={"anything": 1}, pins=[{"device": 1, "stage": 0}])
    assert problem.network.latency.dense().tolist() == [[0, 0.005], [0.007, 0]]
    assert problem.network.bandwidth.dense().tolist() == [[0, 1e9], [2e9, 0]]
    assert (problem.gradient_bytes, problem.activation_bytes, problem.pins) == (2e9, 5e8, {1: 0})


def test_yaml_as_people_type_it_reads_alike(read):
    text = "\ufeffStages: 2\r\nreplicas: 1\r\n\r\nGradient-Gigabytes: 2\r\nactivation gigabytes: .5\r\n"
    problem = read(text + "latency_ms: [[n/a, 5], ['7', ~]]\r\nbandwidth_gbps: [[inf, 8], [1.6e1, -1]]\r\n")
    assert np.array_equal(problem.boundary.dense(), read().boundary.dense())


@pytest.mark.parametrize("nothing", [0, None])
def test_a_link_can_be_missing(read, nothing):
    problem = read(latency_ms=[[0, None], [7, 0]], bandwidth_gbps=[[0, nothing], [16, 0]])
    assert problem.network.bandwidth.dense().tolist() == [[0, 0], [2e9, 0]]


@pytest.mark.parametrize("sites", [[1, 0, 1], [1.0, "00", 1], ["b", "a", "b"]])
def test_matrices_may_be_over_sites(read, sites):
    network = read(site_names=["a", "b"], device_sites=sites, bandwidth_gbps=[[None, 8], [16, 80]]).network
    assert (network.bandwidth.dense() / 1e9).tolist() == [[0, 2, 10], [1, 0, 1], [10, 2, 0]]
    assert network.labels == ("b", "a", "b")


def test_tiers_count_the_groups_below_and_take_measured_links_on_top(read):
    tiers = [{"size": 2, **LINK}, {"name": "rack", "groups": [0, 1, 1, 0], "latency_ms": 2, "bandwidth_gbps": 4}]
    network = read(devices=8, tiers=tiers).network
    assert (network.latency.dense()[0] * 1e3).tolist() == [0, 1, 5, 5, 5, 5, 2, 2]
    assert network.labels[1:3] == ("rack 0", "rack 1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stages": 3}, "need 3 devices, but the network has 2"),
        ({"stages": True}, "stages: true is not a number"),
        ({"replica": 1}, "Did you mean replicas"),
        ({"gradient_gigabytes": -1}, "gradient_gigabytes: -1 should be greater"),
        ({"latency_ms": None}, "latency_ms: is missing"),
        ({"latency_ms": 5}, "should be a matrix"),
        ({"latency_ms": [[0, 1], [1]]}, r"latency_ms\[1\]: has 1 entries"),
        ({"latency_ms": [[0]]}, "has 2 rows, but latency_ms has 1"),
        ({"latency_ms": [[]] * 2049}, "above the limit of 2,048"),
        ({"latency_ms": [[0, None], [1, 0]]}, r"latency_ms\[0\]\[1\]: has no value"),
        ({"latency_ms": [[0, -1], [1, 0]]}, r"latency_ms\[0\]\[1\]: -1 is out of range"),
        ({"latency_ms": [[0, 10**400], [1, 0]]}, "is out of range"),
        ({"latency_ms": [[0, "1,5"], [1, 0]]}, '"1,5" is not a number'),
        ({"bandwidth_gbps": [[0.0, np.nan], [1, 0]]}, r"bandwidth_gbps\[0\]\[1\]: nan is not a number"),
        ({"bandwidth_gbps": [[0, True], [1, 0]]}, "True is not a number"),
        ({"devices": 3}, "devices: is 3, but"),
        ({"site_names": ["a"]}, "needs device_sites"),
        ({"device_sites": [0, 2], "site_names": ["a", "b"]}, r"device_sites\[1\].*from 0 to 1"),
        ({"device_sites": [0, 1], "site_names": ["a", "a"]}, "one name to two sites"),
        ({"device_sites": [0, 1, 2]}, "3 devices in 3 sites, but the matrices have 2 rows"),
        ({"device_sites": ["b", "a", "a"]}, "each of site_names"),
        ({"device_sites": [0, 1, 1]}, "the link inside site 1"),
        ({"pins": [{"device": 0, "stage": 0}, {"device": 0, "stage": 1}]}, "already in stage 0"),
        ({"tiers": [LINK]}, "devices: is missing"),
        (TIERS | {"tiers": [{"size": 2, **LINK}]}, "nothing joins"),
        (TIERS | {"tiers": [LINK, LINK]}, "needs size or groups"),
        (TIERS | {"tiers": [{"groups": [0], **LINK}]}, "each of the 8 below it"),
        (TIERS | {"tiers": [LINK], "devices": 10**9}, "devices: 1000000000 should be less"),
    ],
)
def test_a_fault_is_named_with_its_file_and_field(read, fields, message):
    with pytest.raises(InputError, match=f"case.*{message}"):
        read(**fields)
