import json
import socket
import struct

import httpx
import pytest
from markdown_it import MarkdownIt

from actionproof.app.server import render_page
from actionproof.app.state import AppState
from actionproof.audit.environments.checks.rollouts import check_latency, check_rollout_quality
from actionproof.audit.environments.mock_model_server import MockModelServer
from actionproof.audit.environments.records import RolloutRecord
from actionproof.audit.environments.render import print_report, render_markdown
from actionproof.audit.environments.report import build_report, make_finding, read_report, score_check, skip_check
from actionproof.audit.environments.report_directory import save_report
from actionproof.audit.environments.rollout_cache import RolloutCache
from actionproof.audit.judges.answers import Answer
from actionproof.audit.judges.runner import open_answer_cache
from actionproof.errors import InputError
from actionproof.loading import get_data_path
from actionproof.render.frame import render_static_report

HOSTILE = "<img src=x> [link](http://example.invalid) | [bold]\x1b[2J\n# heading ```"


def make_check(name, score):
    return score_check(name, [make_finding("kind", score, HOSTILE, evidence=[HOSTILE])], "", {HOSTILE: HOSTILE})


@pytest.mark.parametrize(
    ("score", "status"), [(7.5, "PASS"), (7.46, "PASS"), (7.4, "WARN"), (4, "WARN"), (3.9, "FAIL")]
)
def test_score_check_derives_status_from_rounded_score(score, status):
    assert make_check("integrity", score).status == status


def test_build_report_uses_worst_status_and_weighted_rating():
    report = build_report(
        "a/b", [make_check("latency", 4), skip_check("contamination", ""), make_check("integrity", 10)], "", {}
    )
    assert (report.grade, report.rating, report.checks[0].name) == ("WARN", 8.0, "integrity")


def test_build_report_is_inconclusive_if_reward_was_not_checked():
    checks = [make_check("integrity", 10), skip_check("reward_design", "")]
    assert build_report("a/b", checks, "", {}).grade == "INCONCLUSIVE"


def test_rollout_checks_do_not_pass_without_evidence():
    assert check_latency([[RolloutRecord(error="KeyError")]], False).status == "N/A"
    assert check_rollout_quality([[RolloutRecord(reward=0)] * 2], True, None).status == "N/A"


def test_save_report_keeps_each_earlier_report_that_differs(tmp_path):
    for score, rollout_groups in [(1, [[RolloutRecord()]]), (5, []), (5, []), (9, [])]:
        save_report(build_report("a/b", [make_check("integrity", score)], "", {}), rollout_groups, tmp_path)
    ratings = {path.name: read_report(path.read_bytes()).rating for path in tmp_path.glob("*.json")}
    assert ratings == {"report-1.json": 1, "report-2.json": 5, "report.json": 9}
    assert [path.name for path in tmp_path.glob("*.jsonl")] == ["rollouts-1.jsonl"]
    assert len(list(tmp_path.glob("*.md"))) == 3


@pytest.mark.parametrize("name", ["report.md", "rollouts.jsonl", "unfinished.jsonl"])
def test_upload_of_auxiliary_file_names_report(name, tmp_path):
    save_report(build_report("a/b", [make_check("integrity", 1)], "", {}), [[RolloutRecord()] * 2], tmp_path)
    RolloutCache.open(tmp_path / "unfinished.jsonl").store_rollouts(0, [RolloutRecord()])
    with pytest.raises(InputError, match=r"upload the report\.json beside it"):
        AppState(None).uploads.add_upload((tmp_path / name).read_bytes())


def test_upload_of_judges_auxiliary_file_names_report(tmp_path):
    (tmp_path / "audit.html").write_text(render_static_report("an audit of judges", ""))
    open_answer_cache(tmp_path / "answers.jsonl").store_results({"key": Answer(1.0, "")})
    for name in ("audit.html", "answers.jsonl"):
        with pytest.raises(InputError, match=r"upload the audit\.json beside it"):
            AppState(None).uploads.add_upload((tmp_path / name).read_bytes())


def test_mock_model_server_prints_no_traceback(capfd):
    with MockModelServer() as server:
        server.daemon_threads = False  # so that closing the server waits for its handlers
        response = httpx.post(f"{server.url}/completions", json={"model": "any", "prompt": "text"})
        with socket.create_connection(server.server_address) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close with a reset
            connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: 1\r\n\r\n{")
            connection.recv(1)
    assert response.status_code == 400 and "only Chat Completions" in response.text
    assert capfd.readouterr().err == ""


def test_print_report_prints_each_finding_once(capsys):
    findings = [
        make_finding("echo", 1, "Echoes pay.", "Compare whole answers.", ["row 1"]),
        make_finding("nan", 5, "NaN pays."),
    ]
    checks = [
        score_check("integrity", [], "Sound."),
        score_check("reward_design", findings, ""),
        score_check("latency", [], "Quick."),
    ]
    print_report(report := build_report("a/b", checks, "", {"problem": "Sums"}))
    stdout = capsys.readouterr().out
    assert [stdout.count(text) for text in ("Echoes pay.", "Compare whole answers.", "row 1", "NaN pays.")] == [1] * 4
    assert report.feedback.split("\n\n") == [
        "It passes the checks of integrity and latency.",
        "Fix this first. Echoes pay. Compare whole answers.",
        "Then this. NaN pays.",
    ]


def test_renderers_escape_environment_text(capsys):
    report = build_report(HOSTILE, [make_check("integrity", 1)], "2027-01-05", {"problem": HOSTILE})
    page = MarkdownIt().enable("table").render(render_markdown(report))
    assert "<img" not in page and "<a " not in page and page.count("<h1>") == 1
    print_report(report)
    assert "\x1b" not in (stdout := capsys.readouterr().out) and "[bold]" in stdout
    app_state = AppState(None)
    name = app_state.uploads.add_upload(report.model_dump_json().encode())
    html = render_page(app_state, f"tab=audits&view=environments&report={name}").html
    assert "&lt;img src=x&gt;" in html and "<img" not in html and "Grade FAIL" in html


def test_read_report_accepts_rlenv_audit_keys_and_rejects_later_format():
    checks = [{"name": "integrity", "status": "PASS", "score": 9, "justification": "Fine."}]
    rlenv_audit_report = {"env_id": "a/b", "grade": "PASS", "rating": 9, "checks": checks, "feedback": None}
    app_state = AppState(None)
    assert (
        read_report(
            app_state.uploads.get_report(app_state.uploads.add_upload(json.dumps(rlenv_audit_report).encode("utf-16")))
        ).rating
        == 9
    )
    with pytest.raises(InputError, match="format 2"):
        read_report(json.dumps(rlenv_audit_report | {"format": 2}).encode())


def test_recorded_reports_contain_no_local_path():
    texts = [file.read_text() for file in (get_data_path("assets") / "audits" / "environments").glob("*.json")]
    assert texts and not any(
        directory in text for text in texts for directory in ("/tmp/", "/home/", "/root/", "/work/")
    )


@pytest.mark.parametrize(
    ("rewards", "parsed", "expected_kinds"),
    [
        ([[0, 1]] * 4, True, []),
        ([[1, 1]] * 4, True, ["saturated"]),
        ([[0, 0]] * 4, True, ["dead"]),
        ([[0, 0], [1, 1], [0, 0], [0, 1]], True, ["no_variance"]),
        ([[0, 1]] * 4, False, ["unparsed"]),
    ],
)
def test_rollout_quality_flags_batch_without_signal(rewards, parsed, expected_kinds):
    quality = check_rollout_quality(
        [[RolloutRecord(reward=reward, parsed=parsed) for reward in group] for group in rewards], False, 1
    )
    assert [finding.kind for finding in quality.findings] == expected_kinds and (quality.status == "PASS") == (
        not expected_kinds
    )


def test_latency_counts_only_environment_time_and_flags_tail():
    def get_finding_kinds(*times):
        return [
            finding.kind
            for finding in check_latency(
                [[RolloutRecord(seconds=seconds, model_seconds=model_seconds) for seconds, model_seconds in times]],
                False,
            ).findings
        ]

    assert get_finding_kinds((60, 59), (60, 59)) == []
    assert get_finding_kinds((60, 1), (60, 1)) == ["slow"]
    assert get_finding_kinds(*[(2, 2)] * 9, (90, 90)) == ["tail"]
