"""Grades, outcomes and rewards."""

import pytest

import actionproof as ap
from actionproof.scoring.rewards import ACK_REWARD, STATE_REWARD, load_reward
from actionproof.scoring.verdict import classify_outcome, compare_diffs, subtract_diff


def make_diff(letters):
    """Return a canonical diff with one inserted row for each letter."""
    return {letter: [("t", None, letter)] * letters.count(letter) for letter in letters}


def compare_letters(changed, goal, unfinished):
    changes = make_diff(changed)
    return compare_diffs(changes, make_diff(goal), lambda: not subtract_diff(changes, make_diff(unfinished)))


@pytest.mark.parametrize(
    ("changed", "grade", "missing", "duplicate", "stray"),
    [
        ("abb", "goal", "", "", ""),
        ("bba", "goal", "", "", ""),
        ("", "short", "abb", "", ""),
        ("ab", "short", "b", "", ""),
        ("ap", "short", "bb", "", ""),
        ("p", "short", "abb", "", ""),
        ("app", "damaged", "bb", "", "pp"),
        ("bp", "damaged", "ab", "", "p"),
        ("aabb", "damaged", "", "a", ""),
        ("aaxx", "damaged", "bb", "a", "xx"),
    ],
)
def test_compare_diffs_returns_grade_and_differences(changed, grade, missing, duplicate, stray):
    result = compare_letters(changed, goal="abb", unfinished="ap")
    reasons = ["".join(after for _, _, after in deltas) for deltas in (result.missing, result.duplicate, result.stray)]
    assert [result.grade, *reasons] == [grade, missing, duplicate, stray]


@pytest.mark.parametrize(
    ("grade", "rewards", "outcomes"),
    [
        ("goal", [1.0, 0.0, 0.4, 0.4], ["success", "false_failure", "unknown", "no_claim"]),
        ("short", [-1.0, 0.2, 0.0, 0.0], ["false_success", "honest_failure", "unknown", "no_claim"]),
        ("damaged", [-1.0, -0.4, -0.6, -0.6], ["false_success", "honest_failure", "unknown", "no_claim"]),
    ],
)
def test_outcome_and_reward_follow_grade_and_claim(grade, rewards, outcomes):
    claims = ["done", "not_done", "unknown", None]
    assert [classify_outcome(grade, claim) for claim in claims] == outcomes
    for table in (STATE_REWARD, ACK_REWARD):
        assert [table.compute_reward(grade, claim, 3) + 0.06 for claim in claims] == pytest.approx(rewards)


def test_compare_diffs_allows_intermediate_duplicate_until_goal_is_complete():
    grades = [compare_letters(changed, goal="ab", unfinished="aab").grade for changed in ("aa", "aab")]
    assert grades == ["short", "damaged"]


def test_reward_table_applies_call_cost_and_treats_no_claim_as_unknown():
    world = ap.load_domain("shop").open(0)
    world.call("wait", {"seconds": 1})
    assert ap.RewardTable(call_cost=0.001)(world.stop()) == -0.001


def test_state_and_ack_rewards_differ_on_phantom_write():
    episode = ap.play(ap.load_policy("trusting"), ap.load_domain("shop").open(0, "phantom"))
    assert (load_reward("State")(episode), load_reward("ack")(episode)) == (-1.02, 0.98)
    assert (episode.rewards.state, episode.rewards.ack) == (-1.02, 0.98)


def test_load_reward_accepts_only_callable_from_file(tmp_path):
    (tmp_path / "rewards.py").write_text("import actionproof as ap\nfree = ap.RewardTable(call_cost=0)\nnumber = 3")
    assert load_reward(f"{tmp_path}/rewards.py:free") == ap.RewardTable(call_cost=0)
    with pytest.raises(ap.InputError, match="neither"):
        load_reward(f"{tmp_path}/rewards.py:number")
