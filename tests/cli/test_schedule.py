from pathlib import Path

import pytest

from pyplan.io.cases.schedule import read_pipeline
from pyplan.schedule import FAMILIES, search
from tests.schedule import oracle

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("schedule*"))
UNIT = ("--pp-cost-f", 1, "--pp-cost-b", 1, "--pp-cost-w", 1)
SMALL = ("schedule", "--stages", 2, "--microbatches", 2, *UNIT)


@pytest.mark.parametrize("objective", ["makespan", "span"])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_json_holds_valid_orders_with_their_true_times(cli, path, objective):
    answer = cli("schedule", path, "--json", "--objective", objective, "--effort", 0.1).json
    rows = oracle.checked_times(read_pipeline(path), answer["orders"])
    assert {name: answer[name] for name in ("makespan", "span")} == oracle.lengths(rows)
    assert answer["start"] == [[start for start, _ in row] for row in rows]
    assert 0.9 * answer[objective] < answer["lower_bound"] <= answer[objective]
    assert all(sum(rank.values()) == pytest.approx(answer["makespan"]) for rank in answer["ranks"])


def test_the_json_has_the_other_families_and_the_curve_when_asked(cli):
    answer = cli(*SMALL, "--pp-max-mem", 1, "--compare", "--curve", "--json").json
    assert (answer["families"]["1f1b"], answer["families"]["1f1b-capped"]["makespan"]) == (None, 12)
    assert [(point["microbatches"], point["length"]) for point in answer["curve"]] == [(1, 10), (2, 7)]


def test_the_text_says_optimal_and_draws_the_timeline(cli):
    text = cli(*SMALL, "--orders").out
    assert "Makespan 7, span 7" in text
    assert "This is optimal" in text
    assert "   1 " + "".join(letter * 10 for letter in ".FBfbWw") in text
    assert "Rank 1: RECV_F0 F0@1 " in text


@pytest.mark.parametrize(
    "arguments",
    [
        (EXAMPLES[0],),
        ("--stages", 40, "--microbatches", 100, "--pp-max-mem", 30, "--family", "zero-bubble"),
        ("--stages", 1, "--microbatches", 1, "--pp-cost-f", 0, "--pp-cost-b", 0, "--pp-cost-w", 0),
        ("--stages", 3, "--microbatches", 3, "--pp-cost-f", 0, "--pp-cost-b", 0, "--pp-cost-w", 0, "--comm", 1e-7),
        ("--stages", 4, "--microbatches", 5, "--pp-max-mem", 1.5, "--rank-of", "v"),
    ],
)
def test_the_text_is_plain_and_fits_80_columns(cli, arguments):
    outcome = cli("schedule", *arguments, "--compare", "--curve", "--orders", "--effort", 0.05)
    assert (outcome.code, outcome.err) == (0, "")
    assert max(map(len, outcome.out.splitlines())) <= 80
    assert "\x1b" not in outcome.out


def test_the_csv_is_written(cli, tmp_path):
    assert cli(*SMALL, "--family", "GPipe", "--torch-csv", tmp_path / "order.csv").code == 0
    assert (tmp_path / "order.csv").read_text() == "0F0,0F1,0B0,0B1\n1F0,1F1,1B0,1B1\n"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ((*SMALL, "--pp-max-mem", "2,0.5"), 1, "Rank 1 cannot hold one micro-batch"),
        ((*SMALL, "--comm", "-1"), 2, "--comm: -1.0 is negative"),
        ((*SMALL, "--objective", "speed"), 2, "Choose from makespan, span"),
        (("schedule", "nowhere.json"), 2, "nowhere.json: cannot be read"),
        (("schedule",), 2, "Give a case file"),
    ],
)
def test_a_refusal_is_one_message(cli, arguments, code, message):
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (code, "", 1)
    assert message in outcome.err


def test_ctrl_c_prints_the_best_so_far(cli, monkeypatch):
    def press_ctrl_c(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "improve_order", press_ctrl_c)
    outcome = cli("schedule", "--stages", 6, "--microbatches", 12, "--pp-max-mem", 3)
    assert outcome.code == 130
    assert "above the optimum" in outcome.out


def test_the_help_names_every_family(cli):
    words = "".join(cli("schedule", "--help").out.split())
    assert all(family in words for family in FAMILIES)
