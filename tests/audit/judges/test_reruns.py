"""Running `audit judges` again into the same output directory."""

import pytest

import actionproof as ap
from actionproof.audit.judges import run_audit
from actionproof.audit.judges.directory import STATUS_FILE

pytest.importorskip("openai")

REFUSAL = r"holds a finished run, and the judge openai:first may have changed.*--resume.*--overwrite"


@pytest.fixture
def audit_model(server, table_path, tmp_path):
    """Audit a model of the mock endpoint on 12 samples, always into the same directory."""

    def run(model="first", **options):
        campaign = {"base_url": server.url, "retries": 0, "concurrency": 1, "evaluation": {"judges": f"openai:{model}"}}
        return run_audit(campaign, calibration=table_path, robustness=False, out=tmp_path / "out", **options)

    return run


def interrupt_after_five(done_count, total_count):
    if done_count == 5:
        raise KeyboardInterrupt


def test_finished_run_needs_resume_or_overwrite(audit_model, server):
    assert audit_model().panel.accuracy == 1
    server.respond = lambda text: "pass" if "BAD" in text else "fail"
    with pytest.raises(ap.InputError, match=REFUSAL):
        audit_model()
    assert audit_model(resume=True).panel.accuracy == 1 and len(server.requests) == 12
    assert audit_model(overwrite=True).panel.accuracy == 0 and len(server.requests) == 24
    with pytest.raises(ap.InputError, match="exclude each other"):
        audit_model(resume=True, overwrite=True)


def test_stopped_overwrite_resumes_without_old_answers(audit_model, server):
    audit_model()
    server.respond = lambda text: "pass" if "BAD" in text else "fail"
    with pytest.raises(KeyboardInterrupt):
        audit_model(overwrite=True, progress=interrupt_after_five)
    report = audit_model()
    assert (report.reused, report.asked, report.panel.accuracy) == (5, 7, 0)


def test_run_with_lost_answer_resumes_without_flag(audit_model, server):
    respond_normally = server.respond
    server.respond = lambda text: (503, "busy") if "question 11" in text else respond_normally(text)
    assert audit_model().panel.abstentions == 1
    server.respond = respond_normally
    assert audit_model().asked == 1
    with pytest.raises(ap.InputError, match=REFUSAL):
        audit_model()


def test_stopped_run_of_another_judge_does_not_unlock_finished_answers(audit_model):
    audit_model()
    with pytest.raises(KeyboardInterrupt):
        audit_model("second", progress=interrupt_after_five)
    with pytest.raises(ap.InputError, match=REFUSAL):
        audit_model()
    assert audit_model("second").reused == 5


def test_directory_without_status_file_is_finished_only_if_it_has_report(audit_model, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        audit_model(progress=interrupt_after_five)
    (tmp_path / "out" / STATUS_FILE).unlink()
    assert audit_model().reused == 5
    (tmp_path / "out" / STATUS_FILE).unlink()
    with pytest.raises(ap.InputError, match=REFUSAL):
        audit_model()
    assert audit_model(resume=True).reused == 12
