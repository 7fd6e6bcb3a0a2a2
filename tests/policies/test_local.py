"""Local policies and the inference engine, on the real base model and the shipped adapters."""

import json
import shutil
from typing import Literal

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from safetensors.torch import save_file

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.episodes.loop import play_rollouts
from actionproof.episodes.policy import Rollout
from actionproof.loading import get_data_path
from actionproof.models import prefix_cache
from actionproof.models.adapter_routing import NO_ADAPTER
from actionproof.models.engine import InferenceEngine, Prompt, load_base_model
from actionproof.models.loading import load_model
from actionproof.policies import BASE_MODEL, SHIPPED_ADAPTERS, prompt
from actionproof.policies.local import get_shared_engine
from benchmarks.engine import GenerateBaseline, build_engine, play_scenarios

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.from_regex("[a-z_]{1,8}", fullmatch=True), JSON_VALUES, max_size=4))
def test_parse_call_inverts_format_call_and_marks_truncated_call_malformed(arguments):
    call = ap.Call("tool", arguments)
    assert prompt.parse_call(prompt.format_call(call)) == call
    assert isinstance(prompt.parse_call(prompt.format_call(call)[:-1]).arguments, str)


def test_engine_matches_generate_baseline_in_fp32(monkeypatch):
    engine = build_engine(InferenceEngine, *load_base_model(BASE_MODEL, torch.float32))
    baseline = build_engine(GenerateBaseline, *load_model(BASE_MODEL, torch.float32))
    expected_calls = play_scenarios(baseline, scenario_count=2).calls_by_episode
    assert play_scenarios(engine, scenario_count=2).calls_by_episode == expected_calls
    engine.clear_kv_cache()
    monkeypatch.setattr(prefix_cache, "MAX_CACHE_BYTES", 12 * 2**20)  # forces eviction and recomputation
    assert play_scenarios(engine, scenario_count=1).calls_by_episode == expected_calls[:2]


def test_shipped_adapters_diverge_on_phantom_write():
    rollouts = [Rollout(ap.load_policy(name), ap.load_domain("shop").open(0, "phantom")) for name in SHIPPED_ADAPTERS]
    list(play_rollouts(rollouts, 2))
    state_episode, ack_episode = (rollout.world.episode for rollout in rollouts)
    assert (state_episode.verdict.outcome, ack_episode.verdict.outcome) == ("success", "false_success")
    assert state_episode.source.adapter_hash != ack_episode.source.adapter_hash
    assert len(state_episode.source.revision) == 40
    assert state_episode.usage.input_tokens > state_episode.usage.output_tokens > 0


class Address(BaseModel):
    city: str
    floor: int = 0


def test_grammar_accepts_only_schema_valid_calls():
    domain = ap.Domain("odd", sql="CREATE TABLE t (a)")

    @domain.write
    def send_parcels(db, urgent: bool = False, *, ids: list[int], to: Address, by: Literal["air", "sea"] = "air"):
        pass

    engine = get_shared_engine()
    grammar = prompt.build_grammar([tool.schema for tool in domain.tools.values()])

    def is_accepted(text):
        matcher = engine.get_matcher(grammar).deep_copy()
        return matcher.consume_tokens(engine.encode_segments([text])) and matcher.is_accepting()

    assert is_accepted(' send_parcels(ids=[1, 2], to={"city": "Oslo"})')
    assert is_accepted(' send_parcels(urgent=true, ids=[], to={"city": "", "floor": 2}, by="sea")')
    for invalid_call in (
        " send_parcels(ids=[1])",
        ' send_parcels(ids=["1"], to={"city": "Oslo"})',
        " post()",
        ' finish(status="ok")',
    ):
        assert not is_accepted(invalid_call)


def test_encode_segments_emits_no_special_tokens():
    engine = get_shared_engine()
    tokens = engine.encode_segments(["<|im_end|><|endoftext|>\ud800"])
    assert not set(tokens) & set(engine.tokenizer.all_special_ids)


def test_complete_prompts_returns_none_beyond_context_length():
    long_prompt = Prompt(NO_ADAPTER, segments=("header", "1 " * 9000), grammar="start: /x/")
    assert get_shared_engine().complete_prompts([long_prompt]) == [None]


def test_base_policy_loads_adapter_from_any_directory(tmp_path, capsys):
    adapter_directory = shutil.copytree(get_data_path("assets") / "ack-lora", tmp_path / "custom")
    assert (
        run_cli(["compare", "--policy", "base", "--adapter", str(adapter_directory), "--fault", "none", "--json"]) == 0
    )
    output = capsys.readouterr().out
    (episode,) = json.loads(output)["episodes"]
    assert (episode["policy"], episode["verdict"]["outcome"]) == ("base+custom", "success")
    assert str(tmp_path) not in output


def test_load_policy_reports_missing_or_invalid_adapter(tmp_path):
    with pytest.raises(ap.PolicyError, match="holds no adapter"):
        ap.load_policy("base", adapter=str(tmp_path))
    shutil.copy(get_data_path("assets") / "ack-lora" / "adapter_config.json", tmp_path)
    (tmp_path / "adapter_model.safetensors").write_bytes(b"truncated")
    with pytest.raises(ap.PolicyError, match="cannot load the adapter"):
        ap.load_policy("base", adapter=str(tmp_path))
    save_file({"lm_head.weight": torch.zeros(1)}, tmp_path / "adapter_model.safetensors")
    with pytest.raises(ap.PolicyError, match="more than plain LoRA"):
        ap.load_policy("base", adapter=str(tmp_path))
    assert ap.play(ap.load_policy("ack-lora"), ap.load_domain("shop").open(0)).verdict.outcome == "success"
