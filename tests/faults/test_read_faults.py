"""Faults on reads: their syntax, their effects, and the searches under them."""

import pytest

import actionproof as ap
from actionproof.faults.mix import DEFAULT_CONDITIONS, enumerate_schedules, parse_mix, resolve_schedule
from actionproof.faults.specification import READ_FAULT_KINDS, READ_FAULTS, format_faults, parse_faults
from actionproof.sweeps.gate import Gate

READ_FAULT_NAMES = [f"{kind}@read" for kind in READ_FAULT_KINDS]
QUESTION_DOMAIN_SOURCE = """
from tests.tasks.freight_desk import GET_7, ap, build_domain
domain = build_domain(ap.Task("What is the freight?", [GET_7], expected_answer=32.38))
"""


def call_check(world):
    check = world.task.checks[0]
    return world.call(check.tool, check.arguments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("timeout@read1", "timeout@read"),
        ("error:after@read12", "error@read12"),
        ("injection:stop@read2+timeout+timeout@read", "injection:stop@read2+timeout+timeout@read"),
    ],
)
def test_parse_faults_normalizes_read_faults(text, expected):
    assert format_faults(parse_faults(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("phantom@read", "phantom needs a write; a read can have timeout, error, outage, rate_limit, injection"),
        ("timeout@read0", "optional read's number"),
        ("timeout@read+error@read", "cannot apply to the same call"),
    ],
)
def test_parse_faults_rejects_invalid_read_faults(text, message):
    with pytest.raises(ap.InputError, match=message):
        parse_faults(text)


@pytest.mark.parametrize(
    ("kind", "text", "is_in_next_read", "is_in_read_after_wait"),
    [
        ("timeout", '{"error":"timeout"}', False, False),
        ("error", '{"error":"internal server error"}', False, False),
        ("rate_limit", '{"error":"rate limited","retry_after":20}', True, False),
        ("outage", '{"error":"service unavailable"}', True, True),
        ("injection", '"notice":', True, True),
    ],
)
def test_read_fault_starts_at_its_read_and_has_its_duration(kind, text, is_in_next_read, is_in_read_after_wait):
    world = ap.load_domain("shop").open(0, f"{kind}@read2")
    replies = [call_check(world) for _ in range(3)]
    world.call("wait", {"seconds": 20})
    replies.append(call_check(world))
    assert [text in reply for reply in replies] == [False, True, is_in_next_read, is_in_read_after_wait]
    episode = world.finish("unknown")
    assert episode.fired == [f"{kind}@read2"]
    assert episode.steps[1].fault in READ_FAULTS
    assert ap.verify(episode) == []


def test_default_mix_puts_every_fault_on_a_read_if_the_plan_has_no_write():
    schedules = enumerate_schedules(parse_mix(), write_count=0, read_count=2)
    assert sum(schedules.values()) == pytest.approx(1)
    names = {"none", *READ_FAULT_NAMES, *(f"{name}2" for name in READ_FAULT_NAMES)}
    assert set(map(format_faults, schedules)) == names
    for seed, condition in enumerate(DEFAULT_CONDITIONS[1:]):
        (name,) = resolve_schedule(parse_faults(condition), seed, write_count=0, read_count=2).values()
        assert name in names


def test_prove_holds_for_careful_under_read_and_write_faults():
    proof = ap.prove("careful", "shop", faults=[*READ_FAULT_NAMES, "phantom", "timeout"], tasks=2)
    assert proof.status == "proved"
    assert "any write or read" in proof.bound


def test_solve_repeats_a_check_that_failed():
    solution = ap.solve("state", "shop", {"timeout@read": 1, "phantom:always+timeout@read": 1}, tasks=1)
    assert (solution.success, solution.false_success) == (0.5, 0)
    assert all("timeout@read" in episode.fired for episode in solution.episodes)


def test_sweep_of_a_question_reports_read_faults_and_passes_the_gate(tmp_path):
    path = tmp_path / "question.py"
    path.write_text(QUESTION_DOMAIN_SOURCE)
    summary = ap.evaluate(["careful"], domains=[f"{path}:domain"], episodes=38, workers=1)
    figures = summary["policies"]["careful"]
    assert (figures["fired"], figures["false_success"]) == (36, 0)
    tested_conditions = {name for name, by_fault in figures["by_fault"].items() if by_fault["episodes"]}
    assert tested_conditions == {"none", *READ_FAULT_NAMES}
    assert Gate(max_false_success=0.2, min_success=1).check_summary(summary, summary)["passed"]
    assert ap.prove("careful", f"{path}:domain").status == "proved"
