"""Whole audits of packages on a mock Hub, installed for real."""

import io
import json
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

SOURCE = """
import verifiers as vf
from datasets import Dataset


def score_exact_match(parser, completion, answer):
    given = parser.parse_answer(completion)
    return float("nan") if given == "nan" else float(given == answer)


def load_environment():
    rows = [{"question": f"What is {n} plus 100?", "answer": str(n + 100)} for n in (11, 12, 13, 14, 11)]
    return vf.SingleTurnEnv(
        dataset=Dataset.from_list([*rows, {"question": "What is 1 plus 1?", "answer": ""}]),
        system_prompt="Give the sum in <answer></answer> tags.",
        parser=vf.XMLParser(["answer"]),
        rubric=vf.Rubric([score_exact_match]),
    )
"""


def publish_package(mock_server, *requirements):
    metadata = ["Metadata-Version: 2.1", "Name: small-sums", "Version: 1", *requirements]
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("small_sums.py", SOURCE)
        archive.writestr("small_sums-1.dist-info/METADATA", "\n".join(metadata))
        archive.writestr("small_sums-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr("small_sums-1.dist-info/RECORD", "small_sums.py,,")
    file = "small_sums-1-py3-none-any.whl"
    mock_server.routes |= {
        "/hub/acme/small-sums/@latest": (200, {"data": {"simple_index_url": f"{mock_server.url}/simple/"}}),
        "/simple/small-sums/": (200, f'<a href="/{file}">{file}</a>'.encode(), ("Content-Type", "text/html")),
        f"/{file}": (200, wheel.getvalue()),
    }


def test_audit_env_installs_audits_and_repairs_hub_package(mock_server, serve_model, run_audit):
    publish_package(mock_server, "Requires-Python: >=3.11,<3.14", "Requires-Dist: verifiers")
    serve_model(lambda request: "<answer>111</answer>")
    exit_code, stdout, _ = run_audit(
        "acme/small-sums", "--problem", "Add two numbers", "--rollouts", "2", "--repair", "repaired"
    )
    directory = Path("rlenv_audit_reports/acme__small-sums")
    report = json.loads((directory / "report.json").read_text())

    def get_defect_kinds(report):
        return {
            finding["kind"] for check in report["checks"] for finding in check["findings"] if finding["score"] < 7.5
        }

    assert exit_code == 1 and report["inputs"]["verifiers"].startswith("0.1.")
    assert get_defect_kinds(report) == {"duplicated", "unanswered", "not_finite", "format_unpaid", "dead"}
    assert get_defect_kinds(report["repair"]["report"]) == {"no_variance"}
    assert "+++ b/small_sums.py" in stdout and Path("repaired/small_sums.py").read_text().startswith(SOURCE)
    assert len((directory / "rollouts.jsonl").read_text().splitlines()) == 12


def test_audit_env_reports_build_failure_without_modifying_source(run_audit, tmp_path):
    (directory := tmp_path / "sums").mkdir()
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (directory / "pyproject.toml").write_text(f'[project]\nname = "sums"\nversion = "1"\n{build}')
    (directory / "backend.py").write_text("open('litter', 'w').close()\nraise RuntimeError('no compiler for sums')")
    exit_code, stdout, stderr = run_audit(directory, "--problem", "Add two numbers")
    assert (exit_code, stdout) == (2, "") and "set-up failed" in stderr and "no compiler for sums" in stderr
    assert sorted(path.name for path in directory.iterdir()) == ["backend.py", "pyproject.toml"]
