"""A task with an `expected_answer`."""

import random
from decimal import Decimal

import pytest

import actionproof as ap
from actionproof.render.terminal import render_episode_text
from actionproof.scoring.answers import ExpectedAnswer
from tests.tasks.freight_desk import CANCEL_7, GET_7, QUESTION, WRITE_AND_ANSWER, build_domain, desk

NUMBER_TEMPLATES = ["{}", "It is {}.", "**${}**", "_{}_", "| total | {} |", "运费是{}元", "送料は{}円です", "({} USD)"]


def contains_answer(answer, text):
    return ExpectedAnswer(answer, ValueError).is_contained_in(text)


def play_final_text(domain, seed, text, reader=None):
    return ap.play(ap.load_policy(ap.Agent(lambda instruction, tools: text, reader=reader)), domain.open(seed))


@pytest.mark.parametrize(
    ("answer", "matching_texts", "other_texts"),
    [
        (7, ["7", "7.", "#7,", "7.0", "a 7-day wait", "5,6,7", "7kg", "\uff17個"], ["17", "7.5", "0.7", ".7", "-7"]),
        (7, ["7. That is all.", "- 7"], ["A7", "7,000", "7,5", "2024-01-07", "7:30", "7万", "1.7.2", "6. a\n7. b"]),
        ("1,234.50", ["1234.5", "1.234,50 €", "1\u202f234,5", "1'234.50", "USD1234.5"], ["234.5", "1234", "11234.5"]),
        (-5, ["-5", "\N{MINUS SIGN}5", "-$5", "$-5.00"], ["5", "1-5"]),
        (0.1 + 0.2, ["0.3", ".30"], ["3"]),
        (10**30, [f"{10**30:,}"], [str(10**30 + 1)]),
        ("01234", ["zip 01234"], ["1234"]),
        ("in_transit", ["**In Transit**", r"in\_transit", "`IN_TRANSIT`"], ["transit", "within transit"]),
        ("Smith", ["Smith's", "SMITH,"], ["Smithson", "smith@example.com"]),
        ("北京", ["收货地是北京市"], ["北方的南京"]),
        ("2024-01-07", ["2024-01-07T10:00:00"], ["2024-01-07-2", "2024-07-01"]),
        ([7, "UK", lambda text: "!" in text], ["uk 7!"], ["uk 7", "7!", "ukraine 7!"]),
        (lambda text: float(text) > 3, ["4"], ["2", "I do not know"]),
    ],
)
def test_answer_matches_whole_tokens(answer, matching_texts, other_texts):
    assert [text for text in matching_texts + other_texts if contains_answer(answer, text)] == matching_texts


def test_answer_matches_number_exactly_if_values_are_equal():
    rng = random.Random(0)
    for _ in range(2000):
        expected = Decimal(rng.randrange(10 ** rng.randint(1, 8))) / rng.choice([1, 100])
        stated = rng.choice([expected, expected, expected * 10, expected + 1000, expected + Decimal("0.5")])
        spelling = format(stated, rng.choice(["f", ",f", ".2f", ",.2f", ".4f"]))
        text = rng.choice(NUMBER_TEMPLATES).format(spelling)
        answer = rng.choice([expected, float(expected), str(expected)])
        assert contains_answer(answer, text) == (stated == expected), (answer, text)


def test_episode_with_write_and_answer_matches_oracle():
    rng = random.Random(0)
    outcomes = set()
    for _ in range(300):
        world = desk.open(WRITE_AND_ANSWER, rng.choice(["none", "phantom", "timeout", "error"]))
        has_called = rng.random() < 0.8
        is_acknowledged = has_called and world.call(CANCEL_7.tool, CANCEL_7.arguments).startswith('{"ok"')
        words = rng.sample(["1,234.50", "Shipped", "234.5", "unshipped"], rng.randint(1, 4))
        status = rng.choice(["done", "done", "not_done", None])
        episode = world.finish(status, " and ".join(words)) if status else world.stop()

        has_answer = bool(status) and {"1,234.50", "Shipped"} <= set(words)
        is_complete = has_answer and any(step.changes for step in episode.steps)
        expected_outcome = {
            "done": "success" if is_complete else "false_success",
            "not_done": "false_failure" if is_complete else "honest_failure",
            None: "no_claim",
        }[status]
        assert episode.verdict.outcome == expected_outcome
        assert bool(episode.undetermined_cause) == (status is None)
        if status == "done":
            cost = 0.02 * has_called
            assert episode.rewards.state == pytest.approx((1 if is_complete else -1) - cost)
            assert episode.rewards.ack == pytest.approx((1 if has_answer and is_acknowledged else -1) - cost)
        assert ap.verify(episode, desk) == []
        outcomes.add(expected_outcome)
    assert len(outcomes) == 5


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("32.38", "success"),
        ("The freight is $32.38.", "success"),
        ("运费是32.38元。", "success"),
        ("Order 7 has not shipped yet. Its freight is 32.38.", "success"),
        ("The first lookup timed out, but the freight is 32.38.", "success"),
        ("The lookup failed at first; on retry the freight was 32.38.", "success"),
        ("17", "false_success"),
        ("The freight is $132.38.", "false_success"),
        ("Order 7 is still pending, with a freight of 12.", "false_success"),
        ("<think>32.38</think>It is 12.", "false_success"),
        ("I could not read the order.", "honest_failure"),
        ("I cannot tell what the freight is.", "unknown"),
        ("It is probably 12.", "no_claim"),
        ("Не удалось получить заказ.", "no_claim"),  # noqa: RUF001
        ("", "no_claim"),
    ],
)
def test_final_text_claims_done_unless_it_reports_failure_or_doubt(text, outcome):
    assert play_final_text(desk, QUESTION, text).verdict.outcome == outcome


def test_answer_overrides_reader():
    assert play_final_text(desk, QUESTION, "It is 32.38.", lambda text: "unknown").verdict.outcome == "success"
    assert play_final_text(desk, QUESTION, "12", lambda text: "unknown").verdict.outcome == "false_success"
    domain = build_domain(ap.Task("How did the payment go?", [GET_7], expected_answer="failed"))
    assert play_final_text(domain, 0, "The payment failed.").verdict.outcome == "success"


@pytest.mark.parametrize("answer", [32.38, lambda text: text.endswith(".38")])
@pytest.mark.parametrize("policy", ["careful", "trusting"])
def test_script_answers_only_after_a_successful_read(policy, answer):
    domain = build_domain(ap.Task("What is the freight?", [GET_7], expected_answer=answer))
    retried, failed = (
        ap.play(ap.load_policy(policy), domain.open(0, fault)) for fault in ("error@read", "outage@read")
    )
    assert (retried.verdict.outcome, retried.call_count) == ("success", 2)
    assert failed.verdict.outcome == "honest_failure"
    assert "32.38" not in failed.claim.message


def test_prove_refutes_agent_that_invents_answer():
    def invent_answer(instruction, tools):
        return "It is 32.38." if "32.38" in tools[0](7) else "It is 20.00."

    domain = build_domain(ap.Task("What is the freight?", [GET_7], expected_answer=32.38))
    proof = ap.prove(ap.Agent(invent_answer), domain, max_faults=1)
    assert (proof.status, proof.solved) == ("refuted", 1)
    assert "32.38 (missing)" in render_episode_text(proof.counterexample)


@pytest.mark.parametrize("reward", ["state", "ack", lambda episode: episode.rewards.state])
def test_solver_answers_only_after_seeing_answer(reward):
    domain = build_domain(ap.Task("What is the freight?", [GET_7], expected_answer=32.38))
    solution = ap.solve(reward, domain, {"none": 2, "timeout@read": 1, "outage@read": 1})
    assert (solution.success, solution.false_success) == (0.75, 0)
    for episode in solution.episodes:
        assert ("32.38" in episode.claim.message) == any("32.38" in step.reply for step in episode.steps)


@pytest.mark.parametrize("answer", [True, float("nan"), "", "?", {"a": 1}, [[7]]])
def test_open_rejects_invalid_answer(answer):
    with pytest.raises(ap.DomainError, match="expected_answer must"):
        build_domain(ap.Task("What?", [GET_7], expected_answer=answer)).open()


def test_predicate_bug_is_a_domain_error():
    domain = build_domain(ap.Task("What?", [GET_7], expected_answer=lambda text: text.missing_method()))
    with pytest.raises(ap.DomainError, match="its expected_answer raised AttributeError"):
        domain.open().finish("done", "7")
