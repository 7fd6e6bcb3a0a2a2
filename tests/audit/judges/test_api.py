"""The Python functions that audit judges."""

import asyncio
import threading

import pytest

import actionproof as ap
from actionproof.audit.judges import (
    AuditFailed,
    AuditSpec,
    Labelled,
    Panel,
    RobustnessSpec,
    Sample,
    aaudit_configured_panel,
    audit_configured_panel,
    build_panel,
    format_report,
    load_campaign,
    read_report,
    run_audit,
    write_report,
)
from actionproof.audit.judges.render import render_report_page


async def judge_perfectly(sample):
    await asyncio.sleep(0)
    return "BAD" in sample.response


def test_run_audit_accepts_path_mapping_or_campaign(tmp_path, table_path):
    (tmp_path / "c.yaml").write_text("evaluation: {judges: [openai:any], audit: {calibration: samples.jsonl}}")
    mapping = {"evaluation": {"judges": ["openai:any"], "audit": {"calibration": {"source": table_path}}}}

    def build(spec):
        return lambda messages: "fail" if "BAD" in messages[-1]["content"] else "pass"

    first, *others = (
        run_audit(source, build=build) for source in (tmp_path / "c.yaml", mapping, load_campaign(mapping))
    )
    assert others == [first, first] and (first.judges[0].name, first.panel.f1) == ("openai:any", 1)
    overridden = run_audit(
        mapping, build=build, calibration={"samples": 8}, robustness=RobustnessSpec(changes=["note"])
    )
    assert (overridden.samples, list(overridden.panel.flips)) == (8, ["repeat", "note"])


def test_run_audit_writes_report_when_audit_fails(tmp_path, table_path):
    with pytest.raises(AuditFailed) as failure:
        run_audit(
            {"evaluation": {"judges": lambda sample: True}}, calibration=table_path, report_path=tmp_path / "a/b/report"
        )
    assert read_report(tmp_path / "a/b/report") == failure.value.report
    assert read_report(write_report(failure.value.report, str(tmp_path / "c" / "d.json"))) == failure.value.report
    with pytest.raises(ap.InputError, match="not a report on judges"):
        read_report(table_path)
    with pytest.raises(ap.InputError, match="exists and is not a report"):
        run_audit(calibration=table_path, report_path=table_path)


def test_audit_configured_panel_returns_none_when_disabled():
    campaign = load_campaign({"evaluation": {"judges": lambda sample: 1 / 0}})
    assert audit_configured_panel(build_panel(campaign), campaign.audit) is None
    assert audit_configured_panel(build_panel(campaign), campaign) is None
    assert asyncio.run(aaudit_configured_panel(None, AuditSpec())) is None


def test_audit_functions_work_inside_running_event_loop(table_path):
    loops, spec = set(), {"enabled": True, "calibration": table_path}

    async def judge_and_record_loop(sample):
        loops.add(asyncio.get_running_loop())
        return await judge_perfectly(sample)

    async def run_audits():
        awaited = await aaudit_configured_panel(Panel([judge_and_record_loop]), spec, concurrency=3)
        assert loops == {asyncio.get_running_loop()}
        blocking = audit_configured_panel(Panel([judge_perfectly]), spec, concurrency=3)
        return awaited, blocking, run_audit({"evaluation": {"judges": judge_perfectly, "audit": spec}})

    assert [report.panel.accuracy for report in asyncio.run(run_audits())] == [1, 1, 1]


def test_audit_configured_panel_reaches_but_never_exceeds_concurrency(table_path):
    barrier, semaphore = threading.Barrier(4, timeout=60), threading.Semaphore(4)

    def judge(sample):
        assert semaphore.acquire(blocking=False)
        barrier.wait()
        semaphore.release()
        return "BAD" in sample.response

    assert audit_configured_panel(Panel([judge]), {"enabled": True, "calibration": table_path}, concurrency=4).passed


def test_aaudit_configured_panel_stops_calls_when_cancelled(table_path):
    calls = []

    async def run_and_cancel_audit():
        async def judge(sample):
            calls.append(task.cancel())
            await asyncio.wait([task])

        task = asyncio.create_task(
            aaudit_configured_panel(Panel([judge]), {"enabled": True, "calibration": table_path})
        )
        await asyncio.wait([task])
        await asyncio.get_running_loop().shutdown_default_executor()

    asyncio.run(run_and_cancel_audit())
    assert len(calls) == 1


def test_answer_cache_distinguishes_closures_of_one_function(table_path, tmp_path):
    def make_keyword_judge(word):
        return lambda sample: word in sample.response

    reports = [
        run_audit(
            {"evaluation": {"judges": make_keyword_judge(word)}},
            calibration=table_path,
            out=tmp_path / "out",
            resume=True,
        )
        for word in ("BAD", "ok  ", "BAD")
    ]
    assert [(report.panel.accuracy, report.reused) for report in reports] == [(1, 0), (0, 0), (1, 72)]


def test_run_audit_archives_previous_report_with_other_results(table_path, tmp_path):
    first, *_, last = [
        run_audit(
            {"evaluation": {"judges": "tfidf", "vote": vote}}, calibration=table_path, robustness=False, out=tmp_path
        )
        for vote in ("any", "max", "max")
    ]
    assert sorted(path.name for path in tmp_path.glob("audit*.html")) == ["audit-1.html", "audit.html"]
    assert (read_report(tmp_path / "audit-1.json"), read_report(tmp_path / "audit.json")) == (first, last)


def test_report_renderers_escape_sample_text():
    markup = "<img src=x>\x1b[2J"
    samples = [Labelled(Sample(markup, markup, markup), label, markup, markup) for label in (True, False)]
    judge = {"judge": lambda sample: f"{markup}\npass", "name": markup}
    report = run_audit({"evaluation": {"judges": judge}}, load=lambda _: samples, on_failure="warn")
    assert "\x1b" not in format_report(report)
    assert "<img" not in render_report_page(report) and render_report_page(report).count("&lt;img") > 6
