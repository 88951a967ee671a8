"""What every command that writes a file checks before it starts."""

import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB = "--seq-len 1k --global-batch 64"


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("two-sites.yaml", f"plan gpt2 FILE {JOB} -o FILE"),
        ("megatron-llama-3-8b.sh", "estimate FILE 64xH100 -o FILE"),
        ("megatron-llama-3-8b.sh", "model FILE -o FILE"),
        ("cluster/hostfile", "cluster FILE H100 -o FILE"),
        ("runs.csv", "calibrate FILE -o FILE"),
        ("rlhf-distillation.yaml", "allocate FILE 32xH100 -o FILE"),
        ("schedule.yaml", "schedule FILE --torch-csv FILE"),
    ],
)
def test_an_output_never_replaces_an_input_of_another_kind(cli, tmp_path, name, line):
    path = Path(shutil.copy(EXAMPLES / name, tmp_path))
    outcome = cli(*(path if word == "FILE" else word for word in line.split()))
    assert (outcome.code, outcome.err) == (2, f"{path}: is also an input. Choose another name.\n")
    assert path.read_bytes() == (EXAMPLES / name).read_bytes()


def test_a_missing_folder_is_found_before_the_search(cli, tmp_path):
    nothing_fits = f"plan llama-3-405b 1xA10 {JOB}".split()
    assert cli(*nothing_fits).code == 1
    outcome = cli(*nothing_fits, "-o", tmp_path / "absent/plan.json")
    assert (outcome.code, "cannot be written" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"plan gpt2 A100 {JOB} -o plan.html", "would hold JSON, not HTML"),
        (f"plan gpt2 A100 {JOB} -o -", "is not a file to write"),
        (f"plan gpt2 A100 {JOB} --output=", "--output: is empty"),
        ("model gpt2 -o model.json", "would hold YAML, not JSON. Name it .yaml."),
        ("cluster A100 -o cluster.json", "would hold YAML, not JSON"),
        ("export plan.json --to torch --output=", "--output: is empty"),
        ("report plan.json -o plan.svg", "--svg writes a picture"),
        ("report plan.json -o page --svg ./page", "Two outputs have one name"),
    ],
)
def test_a_name_that_promises_something_else_is_refused(cli, tmp_path, monkeypatch, line, cause):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*line.split())
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err
    assert list(tmp_path.iterdir()) == []
