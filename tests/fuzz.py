"""Fuzzes a reader with atheris, starting from examples/. Any exception but InputError is a finding.

pip install atheris
python tests/fuzz.py cluster -max_total_time=60 -timeout=5 -rss_limit_mb=1024
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pyplan"]):
    from pyplan import InputError, load, load_cluster, load_model
    from pyplan.io import units
    from pyplan.io.amounts import batch_sequences, parsed
    from pyplan.io.cases.balance import read_group
    from pyplan.io.cases.placement import read_placement_case
    from pyplan.io.cases.schedule import read_pipeline
    from pyplan.io.clusters.shorthand import parse_shorthand
    from pyplan.io.runs import read_runs
    from pyplan.spec.hostlist import compress_hosts, expand_hosts

ROOT = Path(__file__).parents[1]


def words(path):
    text = path.read_bytes().decode(errors="replace")
    for parse in (units.parse_count, units.parse_rate, units.parse_bytes, units.parse_seconds, units.parse_share):
        with contextlib.suppress(InputError):
            parsed("field", parse, text)
    for parse in (parse_shorthand, lambda text: batch_sequences(text, 4096)):
        with contextlib.suppress(InputError):
            parse(text)
    hosts = expand_hosts(text)
    assert expand_hosts(compress_hosts(hosts[:100])) == hosts[:100]


# Each reader, and the files that it starts from.
READERS = {
    "words": (words, []),
    "cluster": (load_cluster, ["examples/*-sites.yaml", "examples/cluster*", "examples/cluster*/*"]),
    "model": (load_model, ["examples/megatron*", "examples/model*", "examples/*config*"]),
    "runs": (read_runs, ["examples/runs.csv"]),
    "schedule": (read_pipeline, ["examples/schedule*"]),
    "placement": (read_placement_case, ["examples/placement*"]),
    "balance": (lambda path: read_group(path, {}), ["examples/balance*"]),
    "plan": (load, ["tests/stored/*/plan.json"]),
}

if __name__ == "__main__":
    read, patterns = READERS[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as scratch:
        corpus, file = Path(scratch, "corpus"), Path(scratch, "input")
        corpus.mkdir()
        seeds = [path.read_bytes() for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
        for number, seed in enumerate(seeds or [b"4x8xA100-80GB+H100:8", b"gpu[01-04,7],a[1-2]b[3]", b"1,5 GiB/s"]):
            (corpus / str(number)).write_bytes(seed)

        def one_input(data):
            file.write_bytes(data)
            with contextlib.suppress(InputError):
                read(file)

        atheris.Setup([*sys.argv, str(corpus)], one_input)
        atheris.Fuzz()
