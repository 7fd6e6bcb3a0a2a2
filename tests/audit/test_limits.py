"""Each limit that the docs state, passed in one process with caps on its memory and CPU time."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import contextlib, io, json, resource, sys
from actionproof import cli
from actionproof.audit.environments import corpus

corpus.MAX_TEXTS = 1000  # two million would take seconds to write
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for line in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as err:
        print(json.dumps([cli.run_cli(["audit", *line.split()]), err.getvalue()]))
"""
ENV = "env shop --reward state --problem orders --endpoint none"
EXPECTED_MESSAGES = {
    "judges huge.yaml": "over the limit of 1 MiB",
    "judges aliases.yaml": "over 10,000 values",
    "judges merges.yaml": "over 10,000 values",
    "judges --source huge.csv": "over the limit of 256 MiB",
    "judges --samples 1000001": "less than or equal to 1000000",
    "judges" + " --judge claim" * 33: "at most 32",
    "model --tasks huge.toml": "over the limit of 64 MiB",
    "model --tasks long.json": "at most 20000",
    "model --tasks many.json": "at most 20",
    "model --generated 10001": "10000",
    f"{ENV} --against huge.csv": "over 1 GiB",
    f"{ENV} --against many.txt": "over 1,000 texts",
    f"{ENV} --tasks 1001": "from 1 to 1000",
    f"{ENV} --rollouts 65": "from 2 to 64",
    "env . --problem sums --endpoint none": "holds over 1 GiB",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_audit_refuses_input_over_limit_in_one_line(tmp_path):
    for suffix in ("yaml", "csv", "toml"):
        with (tmp_path / f"huge.{suffix}").open("wb") as file:
            file.truncate(2**32)  # sparse
    for name, template in (("aliases", "[{}]"), ("merges", "{{<<: [{}]}}")):
        levels = (f"  a{n + 1}: &a{n + 1} {template.format(', '.join([f'*a{n}'] * 9))}\n" for n in range(12))
        (tmp_path / f"{name}.yaml").write_text("fault:\n  a0: &a0 {none: 1}\n" + "".join(levels))
    task = {"task_type": "classify", "prompt": "", "failure_mode": "correct"}
    (tmp_path / "long.json").write_text(json.dumps(task | {"outputs": ["x" * 20_001]}))
    (tmp_path / "many.json").write_text(json.dumps(task | {"outputs": ["x"] * 21}))
    (tmp_path / "many.txt").write_text("\n".join(map(str, range(1001))))
    command, variables = (
        [sys.executable, "-c", PROGRAM, json.dumps([*EXPECTED_MESSAGES])],
        os.environ | {"OMP_NUM_THREADS": "1"},
    )
    lines = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).splitlines()
    for (exit_code, message), expected_message in zip(map(json.loads, lines), EXPECTED_MESSAGES.values(), strict=True):
        assert (exit_code, message.count("\n")) == (2, 1) and expected_message in message
