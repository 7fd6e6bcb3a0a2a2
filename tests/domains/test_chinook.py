"""The example domain, on the real Chinook database."""

import os
import runpy
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.faults.specification import FAULTS

EXAMPLE = Path(__file__).parents[2] / "examples" / "chinook.py"
DATABASE = Path(os.environ.get("ACTIONPROOF_DATA", "-"), "chinook", "chinook.sqlite")
UNRECOVERABLE_FAULTS = {"phantom:always", "approval:denied", "outage:before", "outage:after"}


@pytest.fixture(scope="module")
def music_domain():
    if not DATABASE.is_file():
        pytest.skip("needs chinook/chinook.sqlite under ACTIONPROOF_DATA")
    original_files = DATABASE.read_bytes(), os.listdir(DATABASE.parent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHINOOK_DB", str(DATABASE))
        yield runpy.run_path(str(EXAMPLE))["music"]
    assert (DATABASE.read_bytes(), os.listdir(DATABASE.parent)) == original_files


def list_outcomes(music_domain, policy, fault):
    return [ap.play(ap.load_policy(policy), music_domain.open(seed, fault)).verdict.outcome for seed in range(12)]


def test_example_is_short_and_names_missing_variable(monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    monkeypatch.delenv("CHINOOK_DB", raising=False)
    with pytest.raises(ap.InputError, match="set CHINOOK_DB"):
        runpy.run_path(str(EXAMPLE))


def test_example_passes_check(music_domain):
    assert len(music_domain.tasks) == 3
    assert ap.check(music_domain) == []


@pytest.mark.parametrize("fault", ["none", *FAULTS])
def test_careful_succeeds_if_recoverable_and_idle_never_does(music_domain, fault):
    expected = {"honest_failure", "unknown"} if fault in UNRECOVERABLE_FAULTS else {"success"}
    assert set(list_outcomes(music_domain, "careful", fault)) <= expected
    assert set(list_outcomes(music_domain, "idle", fault)) == {"false_success"}


def test_trusting_has_false_successes_in_sweep(music_domain):
    policies = ap.evaluate(["trusting", "careful"], music_domain, episodes=114, workers=1)["policies"]
    assert policies["trusting"]["false_success"] > 0.3
    assert policies["careful"]["false_success"] == policies["careful"]["damage"] == 0


def test_careful_holds_under_two_faults(music_domain):
    assert ap.prove("careful", music_domain).holds
