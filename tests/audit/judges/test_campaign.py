"""`audit judges`, `eval --config`, and the campaign file that they share."""

import inspect
import json
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.audit.judges import Campaign, load_campaign, read_report
from actionproof.audit.judges.sweep import PanelReview
from actionproof.cli import eval as eval_command
from actionproof.cli import run_cli
from actionproof.runtime.run_directory import RerunOptions

USER_CODE = """
from pathlib import Path
import actionproof as ap

def claim_done(messages, tools):
    with Path(__file__).with_name("calls").open("a") as file:
        file.write("x")
    return ap.Call("finish", {"status": "done"})

def flag_nothing(sample):
    return False

def flag_without_calls(sample):
    return not sample.context

def raise_exit(sample):
    raise SystemExit(0)
"""
CAMPAIGN_TEMPLATE = """
policy: code.py:claim_done
domain: shop
episodes: 4
out: sweep
evaluation:
  judges: [code.py:flag_nothing]
  audit:
    enabled: {enabled}
    on-failure: {on_failure}
    calibration: {{samples: 20}}
"""


@pytest.fixture
def write_campaign(tmp_path):
    (tmp_path / "code.py").write_text(USER_CODE)

    def write_file(text=CAMPAIGN_TEMPLATE, enabled=True, on_failure="stop"):
        text = text.format(enabled=enabled, on_failure=on_failure) if text is CAMPAIGN_TEMPLATE else text
        (tmp_path / "campaign.yaml").write_text(text)
        return tmp_path / "campaign.yaml"

    return write_file


def test_audit_judges_defaults_to_baselines_on_simulator(run_json_command):
    _, report, _ = run_json_command("audit", "judges", "--samples", 60)
    claim, tfidf = report["judges"]
    assert (claim["name"], tfidf["name"], report["samples"], report["source"]) == ("claim", "tfidf", 60, "simulator")
    assert claim["auroc"] is None and claim["recall_of"]["lies"]["recall"] == claim["flip_rate"] == 0
    assert all(isinstance(tfidf[key], float) for key in ("precision", "recall", "kappa", "auroc", "flip_rate"))
    assert report["panel"].keys() == claim.keys()


def test_eval_calls_no_policy_after_failed_audit(run_json_command, write_campaign, tmp_path):
    exit_code, document, stderr = run_json_command("eval", "--config", write_campaign())
    assert (exit_code, document["policies"], document["audit"]["passed"]) == (
        1,
        {},
        False,
    ) and "flags nothing" in stderr
    assert not (tmp_path / "calls").exists() and not (tmp_path / "sweep" / "episodes.jsonl").exists()
    assert read_report(tmp_path / "sweep" / "audit" / "audit.json").passed is False


def test_eval_adds_panel_rates_when_failed_audit_only_warns(run_json_command, write_campaign, tmp_path, caplog):
    exit_code, summary, _ = run_json_command("eval", "--config", write_campaign(on_failure="warn"), "--episodes", 6)
    [metrics] = summary["policies"].values()
    assert (exit_code, (tmp_path / "calls").read_text(), summary["audit"]["passed"]) == (0, "x" * 6, False)
    assert (metrics["false_success"], metrics["panel"]["false_success"], metrics["panel"]["misses"]) == (1, 0, 6)
    assert "flags nothing" in caplog.text and json.loads((tmp_path / "sweep" / "summary.json").read_text()) == summary
    assert "Panel: false success" in (tmp_path / "sweep" / "report.html").read_text()


def test_eval_judges_episodes_without_audit_or_output_directory(run_json_command, write_campaign, tmp_path):
    text = "policies: [idle, careful]\nfault: {none: 1}\nepisodes: 5\nevaluation:\n  vote: any\n  judges:"
    text += " [code.py:flag_without_calls, {judge: tfidf, threshold: 1}]\n  audit: {calibration: {samples: 30}}"
    _, summary, _ = run_json_command("eval", "--config", write_campaign(text))
    assert summary["audit"] is None and not (tmp_path / "sweep").exists()
    assert [metrics["panel"]["false_success"] for metrics in summary["policies"].values()] == [1, 0]


def test_eval_applies_resume_and_overwrite_to_judges(run_json_command, write_campaign):
    arguments = ["eval", "--config", write_campaign(on_failure="warn"), "--policy", "trusting"]
    answer_count = run_json_command(*arguments)[1]["audit"]["asked"]
    exit_code, _, stderr = run_json_command(*arguments)
    assert exit_code == 2 and "--resume" in stderr
    assert run_json_command(*arguments, "--resume")[1]["audit"]["reused"] == answer_count == 120
    assert run_json_command(*arguments, "--overwrite")[1]["audit"]["reused"] == 0


def test_eval_resumes_stopped_sweep_after_its_audit_without_flag(write_campaign):
    def interrupt(messages, tools):
        raise KeyboardInterrupt

    campaign = load_campaign(write_campaign(on_failure="warn"))
    with pytest.raises(KeyboardInterrupt):
        ap.evaluate(interrupt, "shop", episodes=2, out=campaign.out, review=PanelReview(campaign, RerunOptions()))
    review = PanelReview(campaign, RerunOptions())
    ap.evaluate("trusting", "shop", episodes=2, out=campaign.out, review=review)
    assert (review.report.asked, review.report.reused) == (0, 120)


def test_eval_validates_policy_before_audit(run_json_command, write_campaign, tmp_path):
    exit_code, _, stderr = run_json_command("eval", "--config", write_campaign(), "--policy", "carefull")
    assert exit_code == 2 and "unknown policy" in stderr and not (tmp_path / "sweep").exists()


def test_audit_judges_runs_disabled_audit_and_applies_flag_overrides(run_json_command, write_campaign, tmp_path):
    assert run_json_command("audit", "judges", write_campaign(enabled=False))[0] == 1
    flags = [
        "--resume",
        "--on-failure",
        "warn",
        "--samples",
        24,
        "--max-flip-rate",
        0.3,
        "--report",
        tmp_path / "a" / "b.json",
    ]
    exit_code, report, _ = run_json_command("audit", "judges", write_campaign(enabled=False), *flags)
    assert (exit_code, report["samples"], report["max_flip_rate"], report["passed"]) == (0, 24, 0.3, False)
    assert read_report(tmp_path / "a" / "b.json").model_dump(mode="json") == report
    assert (
        run_json_command("audit", "judges", write_campaign(), "--judge", "claim", "--no-robustness")[1]["passed"]
        is None
    )
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected `key: value` lines"),
        ("episode: 3", "unknown setting 'episode'; use episodes"),
        ("seed: 1\nseed: 2", "seed is set twice"),
        ("format: 2", "format: Input should be 1"),
        ("base_url: http://me:secret@host\n\tseed: 1", "line 2, is not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "is not valid YAML"),
        ("[" * 600, "is not valid YAML"),
        ("evaluation: {audit: {robustness: {max_flip_rate: 10}}}", "max_flip_rate: Input should be less than or equal"),
        ("evaluation: {audit: {calibration: {columns: {human: label}}}}", "role must come first, as in label=human"),
        ("evaluation: {audit: {calibration: {labels: {yes: bad}}}}", "needs the form VALUE=yes"),
        ("evaluation: {judges: gpt}", "unknown judge 'gpt'"),
        ("evaluation: {judges: [claim, claim]}", "2 of the judges are called 'claim'"),
        (
            "evaluation: {judges: code.py:raise_exit}",
            "judge code.py:raise_exit raised SystemExit: 0 (code.py, line 17)",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_audit_judges_reports_invalid_campaign_in_one_line(run_json_command, write_campaign, text, message):
    exit_code, _, stderr = run_json_command("audit", "judges", write_campaign(text), "--samples", 20)
    assert exit_code == 2 and message in stderr and stderr.count("\n") == 1 and "secret" not in stderr


def test_campaign_has_field_for_every_eval_option():
    options = inspect.signature(eval_command.run_command).parameters.keys() - {"context", "config", "as_json"}
    options -= {"resume", "overwrite"}  # a choice for one run; in a file it would reuse results in silence
    assert options == Campaign.model_fields.keys() - {"format", "evaluation"}


def test_eval_runs_example_campaign(capfd):
    example = Path(__file__).parents[3] / "examples" / "judges" / "campaign.yaml"
    assert run_cli(["eval", "--config", str(example), "--episodes", "8"]) == 0
    out = capfd.readouterr().out
    assert "rules.py:last_reply" in out and "Panel: false success" in out


def test_audit_judges_suggests_source_flag_for_table_argument(tmp_path, capsys):
    for samples in (tmp_path, tmp_path / "replies.CSV"):
        assert run_cli(["audit", "judges", str(samples)]) == 2
        assert "give samples with --source" in capsys.readouterr().err
