"""Parsing of fault schedules and fault mixes."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.faults.mix import DEFAULT_CONDITIONS, enumerate_schedules, parse_mix
from actionproof.faults.specification import FAULT_KINDS, FAULTS, format_faults, parse_faults

names = st.sampled_from([*FAULTS, *FAULT_KINDS, "none", "PHANTOM", " Rate-Limit "])
positions = st.sampled_from(["", "", "@any", "@1", "@2", "@999999", "@0", "@-1", "@", "@٢", "@1@2", "@" + "9" * 5000])
parts = st.builds(str.__add__, names, positions)
specs = st.lists(st.one_of(parts, parts, parts, st.text(max_size=4)), min_size=1, max_size=3).map("+".join)
weights = st.floats().map("={}".format) | st.sampled_from(["", "=", "=1e308", "=5e-324", "=1,5", "=50%"])
seeded_settings = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@seeded_settings
@given(specs)
def test_parse_faults_rejects_text_or_gives_playable_schedule(text):
    try:
        schedule = parse_faults(text)
    except ap.InputError:
        return
    assert parse_faults(format_faults(schedule)) == schedule
    shop = ap.load_domain("shop")
    assert ap.verify(ap.play(ap.load_policy("trusting"), shop.open(3, text)), shop) == []


@seeded_settings
@given(st.lists(st.builds(str.__add__, names | specs, weights), min_size=1, max_size=3))
def test_parse_mix_rejects_conditions_or_gives_distribution(conditions):
    try:
        mix = parse_mix(conditions)
    except ap.InputError:
        return
    assert min(mix.values()) > 0
    assert math.isclose(sum(enumerate_schedules(mix, 2).values()), 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ghost", "choose from: none, approval"),
        ("phantom:often", "unknown fault"),
        ("phantom@0", "a write's number"),
        ("phantom@", "a write's number"),
        ("timeout+error", "same call"),
        ("+".join(f"stale@{n}" for n in range(1, 60)), "at most 50"),
    ],
)
def test_parse_faults_reports_invalid_fault(text, message):
    with pytest.raises(ap.InputError, match=message):
        parse_faults(text)


def test_parse_faults_ignores_case_and_whitespace():
    assert parse_faults(" Rate-Limit + STALE:silent @2") == parse_faults(["rate_limit@1", "none", "stale:silent@2"])


def test_default_mix_is_uniform_over_conditions_and_writes():
    mix = parse_mix()
    assert list(mix.values()) == [pytest.approx(1 / 19)] * len(DEFAULT_CONDITIONS)
    probabilities = enumerate_schedules(mix, write_count=2)
    assert (
        probabilities[parse_faults("phantom@2")]
        == probabilities[parse_faults("phantom")]
        == pytest.approx(probabilities[()] / 2)
    )


@pytest.mark.parametrize("mix", [["phantom=-1", "none=2"], ["phantom=half"], ["phantom=1e308", "none=1e308"]])
def test_parse_mix_reports_invalid_weight(mix):
    with pytest.raises(ap.InputError, match="weight"):
        parse_mix(mix)
