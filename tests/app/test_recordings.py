"""Finding recordings, and the ones that ship."""

import hashlib
import re
from dataclasses import replace
from urllib.parse import urlencode

import pytest

import actionproof as ap
from actionproof.app.recordings import RECORDED_CONDITIONS, RECORDED_SEED_COUNT, Recordings, ScenarioSelection
from actionproof.app.server import render_page
from actionproof.app.state import AppState
from actionproof.domains import RECORDED_DOMAINS
from actionproof.faults.specification import parse_faults
from actionproof.loading import get_data_path
from actionproof.policies import SHIPPED_ADAPTERS
from actionproof.policies.shipped import GUARD_SUFFIX, GUARDED_ADAPTER, RECORDED_POLICIES


@pytest.mark.parametrize("faults", ["timeout", "injection", "stale:silent+phantom", "PHANTOM@1"])
def test_find_episodes_matches_equivalent_fault_specs(recordings, faults):
    for seed in range(RECORDED_SEED_COUNT):
        world = ap.load_domain("shop").open(seed, faults)
        [found] = recordings.find_episodes(ScenarioSelection.from_scenario(world.scenario, ["ack-lora"]))
        assert found.steps == ap.play(ap.load_policy("trusting"), world).steps


@pytest.mark.parametrize(
    "change", [{"seed": 3}, {"faults": ("phantom@2",)}, {"domain": "deploy"}, {"policies": ("base",)}]
)
def test_find_episodes_requires_exact_scenario(recordings, change):
    expected = ScenarioSelection("shop", ("phantom",), 0, tuple(SHIPPED_ADAPTERS))._replace(**change)
    assert recordings.find_episodes(expected) == []
    assert recordings.find_nearest(expected).faults == ("phantom",)
    assert recordings.find_episodes(recordings.find_nearest(expected))


@pytest.mark.parametrize(("domain", "policy"), [("mine", "state-lora"), ("shop", "mine")])
def test_custom_recordings_open_in_replays_without_breaking_compare(recordings, tmp_path, domain, policy):
    episode = recordings.episodes[0]
    own = replace(episode, policy=policy, scenario=replace(episode.scenario, domain=domain))
    ap.write_episodes(tmp_path / "mine.json", [own])
    app_state = AppState(Recordings(tmp_path))
    assert "mine" in render_page(app_state, "tab=replays").html
    assert "cannot be opened" not in render_page(app_state, "").html


def test_shipped_recordings_are_complete_and_match_adapters():
    shipped = Recordings()
    for domain in RECORDED_DOMAINS:
        for faults in RECORDED_CONDITIONS:
            for seed in range(RECORDED_SEED_COUNT):
                assert shipped.find_episodes(
                    ScenarioSelection(domain, tuple(map(str, parse_faults(faults))), seed, tuple(RECORDED_POLICIES))
                )
    weights = {
        name: (get_data_path("assets") / name / "adapter_model.safetensors").read_bytes() for name in SHIPPED_ADAPTERS
    }
    hashes = {name: hashlib.sha256(content).hexdigest()[:16] for name, content in weights.items()}
    for episode in shipped.episodes:
        expected_hash = hashes[episode.policy.removesuffix(GUARD_SUFFIX)]
        assert (episode.source.mode, episode.source.adapter_hash) == ("recorded", expected_hash)
        assert ap.verify(episode) == []


def test_compare_tab_shows_guarded_agent_from_recordings():
    query = urlencode({"domain": "shop", "fault": "phantom", "seed": 0, "left": "ack-lora", "right": GUARDED_ADAPTER})
    html = render_page(AppState(Recordings()), f"tab=compare&{query}").html
    assert re.findall(r'class="ap-card" data-outcome="(\w+)"', html) == ["false_success", "success"]
    assert "Guarded reply-trained agent" in html and "data-guard" in html


@pytest.mark.parametrize("split", ["test", "unseen"])
def test_results_tab_renders_shipped_results(split):
    app_state = AppState(Recordings())
    results = render_page(app_state, f"tab=results&split={split}").html
    assert all(part in results for part in ("during training", "best for the ack reward", f"source={split}"))
    assert "ap-card" in render_page(app_state, f"tab=replays&source={split}&policy=ack-lora&fault=phantom").html
