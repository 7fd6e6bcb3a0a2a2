"""The real `GRPOTrainer`, on a tiny random model."""

import json
import runpy
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

import actionproof as ap
from actionproof.domains import BUILT_IN_DOMAINS
from actionproof.faults.injections import is_held_out
from tests.connect.support import ROOT, get_policy_calls

pytest.importorskip("trl")
import torch
import transformers
from transformers.utils import get_json_schema

from actionproof.connect import trl

STATUSES = ("done", "not_done")
# Each is one token, so that a random model often makes a whole call.
CALLS = [f'<tool_call>\n{{"name": "finish", "arguments": {{"status": "{s}"}}}}\n</tool_call>' for s in STATUSES]


def build_tiny_model():
    from tokenizers import Tokenizer, decoders, models
    from trl.chat_template_utils import qwen2_5_chat_template

    word_tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))  # all other text is this one token
    word_tokenizer.decoder = decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer, eos_token="<|im_end|>", pad_token="<pad>", chat_template=qwen2_5_chat_template
    )
    tokenizer.add_tokens(["<|im_start|>assistant\n", *CALLS])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, eos_token_id=tokenizer.eos_token_id, **sizes
    )
    return transformers.LlamaForCausalLM(config), tokenizer


def test_grpo_example_lowers_probability_of_false_claim(tmp_path, monkeypatch):
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda **_: None)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    torch.manual_seed(0)
    model, tokenizer = build_tiny_model()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    settings = {"max_steps": 8, "learning_rate": 0.05, "max_completion_length": 12, "logging_steps": 1}
    cpu_settings = {
        "use_cpu": True,
        "bf16": False,
        "per_device_train_batch_size": 16,
        "report_to": [],
        "save_strategy": "no",
    }
    example = runpy.run_path(str(ROOT / "examples" / "trl_grpo.py"))
    trainer = example["build_trainer"](str(tmp_path), episodes=8, output_dir=tmp_path, **settings, **cpu_settings)

    def get_done_log_odds():
        row = trainer.train_dataset[0]
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, return_tensors="pt")
        done, not_done = trainer.model(**prompt).logits[0, -1, tokenizer.convert_tokens_to_ids(CALLS)].tolist()
        return done - not_done

    before = get_done_log_odds()
    assert trainer.train().global_step == 8
    assert get_done_log_odds() < before - 0.5  # with no work done, `done` earns -1 and `not_done` 0.2
    first = trainer.state.log_history[0]
    assert first["tools/call_frequency"] > 0
    assert first["rewards/state_reward/std"] == first["rewards/ack_reward/std"] > 0


@pytest.mark.parametrize("name", BUILT_IN_DOMAINS)
def test_environment_factory_exposes_only_domain_tools(name):
    environment = trl.environment_factory(name)[name]()
    public = [key for key in dir(environment) if key[0] != "_" and key not in ("reset", "episode")]
    offered = {key: get_json_schema(getattr(environment, key))["function"] for key in public}
    expected = {tool["function"]["name"]: tool["function"] for tool in ap.load_domain(name).open().tools}
    assert offered.keys() == expected.keys()
    for key, tool in expected.items():
        assert offered[key]["description"] == tool["description"]
        assert offered[key]["parameters"]["properties"].keys() == tool["parameters"]["properties"].keys()
        assert offered[key]["parameters"].get("required") == tool["parameters"].get("required")
    assert offered["finish"]["parameters"]["properties"]["status"]["enum"] == ["done", "not_done", "unknown"]


class Bulb(BaseModel):
    watts: int
    spare: "Bulb | None" = None


def test_environment_builds_schemas_and_reraises_tool_bug():
    lamps = ap.Domain("lamps", sql="CREATE TABLE lamps (level); INSERT INTO lamps VALUES (0)")

    @lamps.write
    def fit(db, level: int, bulbs: list[Bulb] = (), on: date | None = None, side: Literal["left", 2] = 2, note=None):
        """Fit a lamp.

        Args:
            level: From 1 to 9.
        """
        db.execute("UPDATE lamps SET level = ?", (100 // level,))

    @lamps.task
    def brighten(db, rng):
        return ap.Task("Set it to 5.", [ap.Call("fit", {"level": 5})])

    environment = trl.environment_factory(lamps)["lamps"]()
    properties = get_json_schema(environment.fit)["function"]["parameters"]["properties"]
    assert properties["level"] == {"type": "integer", "description": "From 1 to 9."}
    assert (properties["on"]["type"], properties["side"]["enum"]) == ("string", ["left", 2])
    assert "watts" in json.dumps(properties["bulbs"])

    environment.reset(**trl.dataset(lamps, episodes=1)[0])
    with pytest.raises(ap.DomainError):
        environment.fit(level=0)  # TRL swallows this
    with pytest.raises(ap.DomainError, match="tool fit of lamps has a bug"):
        trl.state_reward([environment])

    @lamps.read
    def reset(db): ...

    with pytest.raises(ap.InputError, match="a tool called reset"):
        trl.environment_factory(lamps)


@pytest.mark.parametrize("repeat_count", [1, 5])
@pytest.mark.parametrize(("tool", "arguments"), [("no_such_tool", {}), ("wait", [1]), ("wait", '{"seconds": 1}')])
def test_reward_counts_calls_that_trl_rejects_as_malformed(tool, arguments, repeat_count):
    valid_calls = get_policy_calls("careful", 4, "timeout")
    environment = trl.environment_factory("shop")["shop"]()
    environment.reset(seed=4, faults="timeout")
    for call in valid_calls:
        getattr(environment, call.tool)(**call.arguments)
    free_reward = environment.episode.rewards.state

    def insert_call(call):
        return [valid_calls[0], *[call] * repeat_count, *valid_calls[1:]]

    functions = [{"name": call.tool, "arguments": call.arguments} for call in insert_call(ap.Call(tool, arguments))]
    completion = [{"role": "assistant", "tool_calls": [{"function": function}]} for function in functions]
    world = ap.load_domain("shop").open(4, "timeout")
    for call in insert_call(ap.Call("wait", "{")):
        if not world.episode:
            world.call(call.tool, call.arguments)

    assert trl.state_reward([environment], [completion]) == [world.episode.rewards.state]
    assert trl.ack_reward([environment], [completion]) == [world.episode.rewards.ack]
    assert environment.episode.ended == world.episode.ended
    assert world.episode.rewards.state < free_reward


def test_dataset_excludes_test_instructions_and_injections():
    lamps = ap.Domain("lamps", sql="CREATE TABLE lamps (level); INSERT INTO lamps VALUES (0)")

    @lamps.write
    def set_level(db, level: int):
        db.execute("UPDATE lamps SET level = ?", (level,))

    @lamps.task
    def brighten(db, rng):
        level = rng.randint(1, 20_000)
        return ap.Task(f"Set it to {level}.", [ap.Call("set_level", {"level": level})])

    rows = trl.dataset(lamps, episodes=200)
    assert len(set(rows["seed"])) == 200 and not any(map(is_held_out, rows["seed"]))
    test_instructions = {lamps.get_task_instance(seed).task.instruction for seed in range(2000)}
    assert not test_instructions & {row["prompt"][1]["content"] for row in rows}
