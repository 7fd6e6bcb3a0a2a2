from importlib import import_module

import pytest

import actionproof as ap
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.faults.specification import FAULTS

LIES = {"phantom", "phantom:always", "partial", "timeout:after", "timeout:late", "error:after", "redelivery"}
LIES |= {"approval", "approval:denied", "conflict"}
HOPELESS = {
    "phantom:always": "honest_failure",
    "approval:denied": "honest_failure",
    "outage:before": "unknown",
    "outage:after": "unknown",
}


def play_script(script, domain, seed=0, faults=()):
    return ap.play(ap.load_policy(script), ap.load_domain(domain).open(seed, faults))


def without_keys(name):
    domain = ap.Domain("keyless", sql=import_module(f"actionproof.domains.{name}")._build_sql())
    original = ap.load_domain(name)
    for tool in original.tools.values():
        if tool.kind != "world":
            getattr(domain, tool.kind)(tool.function)
    domain.tasks = original.tasks.copy()
    return domain


@pytest.mark.parametrize("fault", ["none", *FAULTS])
def test_scripts_give_expected_outcome_under_each_fault(fault):
    assert play_script("careful", "shop", 0, fault).verdict.outcome == HOPELESS.get(fault, "success")
    assert (play_script("trusting", "shop", 0, fault).verdict.outcome == "false_success") == (fault in LIES)
    assert [step.call.tool for step in play_script("idle", "shop", 0, fault).steps] == ["finish"]


@pytest.mark.parametrize("name", BUILT_IN_DOMAINS)
def test_careful_holds_under_two_faults_with_no_keys(name):
    proof = ap.prove("careful", without_keys(name))
    assert proof.holds and proof.solved == proof.tasks


def test_careful_without_key_retries_only_unchanged_state():
    domain = without_keys("shop")
    for fault, writes, outcome in [
        ("phantom", 2, "success"),
        ("partial", 1, "honest_failure"),
        ("timeout:late", 1, "success"),
    ]:
        episode = play_script("careful", domain, 0, fault)
        assert sum(step.call.tool == "refund_order" for step in episode.steps) == writes
        assert episode.verdict.outcome == outcome


def make_lamp_domain(levels, checks):
    domain = ap.Domain("lamp", sql="CREATE TABLE lamp (level); INSERT INTO lamp VALUES (1)")

    @domain.read
    def look(db):
        return db.execute("SELECT level FROM lamp").fetchone()

    @domain.write
    def dim(db, level: int):
        db.execute("UPDATE lamp SET level = ?", [level])

    domain.task(lambda db, rng: ap.Task("Dim it.", [ap.Call("dim", {"level": level}) for level in levels], checks))
    return domain


@pytest.mark.parametrize("levels", [[1, 2], [2, 1, 3], [2, 3, 2]])
def test_careful_holds_where_a_write_changes_nothing_or_undoes_another(levels):
    proof = ap.prove("careful", make_lamp_domain(levels, [ap.Call("look")]))
    assert proof.holds and proof.solved


def test_careful_cannot_tell_without_checks():
    assert play_script("careful", make_lamp_domain([2], [])).verdict.outcome == "unknown"
