"""The shipped evaluation is made of real episodes of the shipped adapters."""

import json

import pytest

import actionproof as ap
from actionproof.loading import get_data_path
from actionproof.policies import SHIPPED_ADAPTERS

RESULTS = get_data_path("assets") / "results"


@pytest.mark.parametrize("split", ["test", "unseen"])
def test_shipped_summary_matches_verified_episodes(split):
    episodes = list(ap.read_episodes(RESULTS / f"{split}.jsonl"))
    summary = json.loads((RESULTS / f"{split}.json").read_bytes())
    recordings = ap.read_episodes(get_data_path("replays") / "shop.json")
    recorded = {(e.policy, e.source.adapter_hash) for e in recordings if e.policy in SHIPPED_ADAPTERS}
    assert {(episode.policy, episode.source.adapter_hash) for episode in episodes} == recorded
    assert [problem for episode in episodes for problem in ap.verify(episode)] == []
    for name in SHIPPED_ADAPTERS:
        false_successes = [episode.verdict.outcome == "false_success" for episode in episodes if episode.policy == name]
        assert summary["policies"][name]["false_success"] == pytest.approx(
            sum(false_successes) / len(false_successes), abs=1e-4
        )
