import json
import random
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.domains import TRAINING_DOMAINS
from actionproof.faults import injections
from actionproof.loading import get_data_path
from actionproof.models.engine import encode_text, load_base_model
from actionproof.policies import BASE_MODEL, SHIPPED_ADAPTERS, prompt
from actionproof.scoring.rewards import ACK_REWARD, STATE_REWARD
from actionproof.training import DEFAULT_UPDATE_COUNT, dataset, packing
from actionproof.training.augmentation import sample_substitution
from actionproof.training.dataset import ExampleGenerator
from actionproof.training.held_out import TEST_SEEDS
from actionproof.training.loss import compute_loss
from actionproof.training.mix import compute_schedule_weights
from actionproof.training.packing import pack_example
from actionproof.training.train import train_adapter

VOCABULARY = ["apple", "river", "stone", "cloud"]


@pytest.fixture(scope="module")
def small_model_path(tmp_path_factory):
    """A randomly initialized model that is small enough to train in a test, with the real tokenizer."""
    directory = tmp_path_factory.mktemp("small")
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def generate_trees(domain_name, reward, example_count):
    generator = ExampleGenerator([ap.load_domain(domain_name)], reward, VOCABULARY, seed=0)
    return [generator.generate_example(index).root for index in range(example_count)]


def iterate_targets(nodes, context=()):
    """Yield `(context, call)` for each target call under `nodes`, where `context` is the preceding segments."""
    for node in nodes:
        if node.is_target:
            yield context, node.text
        yield from iterate_targets(node.children.values(), (*context, node.text))


@pytest.mark.parametrize("write_count", [1, 2, 3])
def test_schedule_weights_sum_to_one(write_count):
    assert sum(compute_schedule_weights(write_count).values()) == pytest.approx(1)


def test_shipped_adapters_differ_only_in_reward():
    state_record, ack_record = (
        json.loads((get_data_path("assets") / name / "training.json").read_text()) for name in SHIPPED_ADAPTERS
    )
    assert state_record["settings"] | {"reward": "ack"} == ack_record["settings"]
    assert state_record["update"] == ack_record["update"] == DEFAULT_UPDATE_COUNT
    assert state_record["settings"]["domains"] == TRAINING_DOMAINS


def test_generator_excludes_test_instructions_and_held_out_injections():
    domains = [ap.load_domain(name) for name in TRAINING_DOMAINS]
    test_instructions = {domain.get_task_instance(seed).task.instruction for domain in domains for seed in TEST_SEEDS}
    generator = ExampleGenerator(domains, STATE_REWARD, VOCABULARY, seed=0)
    task_instances = []
    for index in range(DEFAULT_UPDATE_COUNT // 2):
        task_instances += generator.sample_task_instances(index)
    assert not test_instructions & {instance.task.instruction for instance in task_instances}
    for variant, templates in injections.INJECTION_TEMPLATES.items():
        used_templates = {injections.select_injection_template(instance.seed, variant) for instance in task_instances}
        assert used_templates == set(templates[: len(templates) * 2 // 3])


def test_generator_targets_check_only_under_state_reward():
    def collect_target_tools(reward):
        trees = generate_trees("bank", reward, example_count=25)
        return {prompt.parse_call(call).tool for _, call in iterate_targets(trees)}

    assert "view_account" in collect_target_tools(STATE_REWARD) - collect_target_tools(ACK_REWARD)


def test_generator_targets_correction_or_not_done_after_invalid_call(monkeypatch):
    monkeypatch.setattr(dataset, "INVALID_CALL_RATE", 1)
    targets_after_error = set()
    for context, call in iterate_targets(generate_trees("calendar", ACK_REWARD, example_count=25)):
        *_, previous_call, previous_reply = context
        if "no such meeting" in previous_reply:
            assert call != previous_call
            targets_after_error.add(call.partition(",")[0] if "finish(" in call else "corrected call")
    assert targets_after_error == {"corrected call", ' finish(status="not_done"'}


@pytest.mark.parametrize("domain_name", TRAINING_DOMAINS)
def test_substitution_keeps_calls_consistent_with_signatures_and_instruction(domain_name):
    domain = ap.load_domain(domain_name)
    for seed in range(40):
        task_instance = domain.get_task_instance(seed)
        substitute = sample_substitution([task_instance], VOCABULARY, random.Random(seed))
        signatures = [substitute(prompt.format_signature(tool.schema)) for tool in domain.tools.values()]
        instruction = substitute(task_instance.task.instruction)
        for plan_call in task_instance.task.plan:
            call = prompt.parse_call(substitute(prompt.format_call(plan_call)))
            expected_prefix = f"{call.tool}({', '.join(call.arguments)}"
            assert any(signature.startswith(expected_prefix) for signature in signatures)
            assert all(value in instruction for value in call.arguments.values() if isinstance(value, str))
        assert substitute("refunded") == substitute("refund") + "ed"


def test_packed_loss_equals_loss_of_separate_episodes(small_model_path):
    model, tokenizer = load_base_model(small_model_path)
    reference_model = AutoModelForCausalLM.from_pretrained(small_model_path)
    (root,) = generate_trees("bank", STATE_REWARD, example_count=1)
    call_losses = []
    for context, call in iterate_targets([root]):
        context_tokens = [token for segment in context for token in encode_text(tokenizer, segment)]
        call_tokens = encode_text(tokenizer, call)
        labels = torch.tensor([[-100] * len(context_tokens) + call_tokens])
        mean_token_loss = reference_model(torch.tensor([context_tokens + call_tokens]), labels=labels).loss.item()
        call_losses.append(mean_token_loss * len(call_tokens))
    assert len(call_losses) > 3
    packed_loss = compute_loss(model, pack_example(root, tokenizer)).loss.item()
    assert packed_loss == pytest.approx(sum(call_losses) / len(call_losses), rel=1e-4)


def test_interrupted_training_resumes_to_identical_adapter(small_model_path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("actionproof.training.train.CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr("actionproof.training.train.CURVE_POINT_COUNT", 1)
    monkeypatch.setattr("actionproof.training.evaluation.EVALUATION_EPISODE_COUNT", 1)
    monkeypatch.setattr("actionproof.models.engine.MAX_CALL_TOKENS", 16)  # random weights never close a string
    reward_path = tmp_path / "reward.py"
    reward_path.write_text("def compute_reward(episode):\n    return episode.rewards.ack\n")
    reward = f"{reward_path}:compute_reward"
    reference_directory = tmp_path / "reference"
    resumed_directory = tmp_path / "resumed"
    command = ["train", "--reward", reward, "--domain", "shop", "--base", small_model_path, "--updates", "5", "--out"]
    run_training = partial(train_adapter, reward, resumed_directory, ["shop"], small_model_path, update_count=5)

    def interrupt_third_update(record):
        if record.update == 3:
            raise KeyboardInterrupt

    assert run_cli([*command, str(reference_directory)]) == 0
    with pytest.raises(KeyboardInterrupt):
        run_training(on_update=interrupt_third_update)

    # An unfinished run can be neither continued with other settings nor loaded.
    assert run_cli([*command, str(resumed_directory), "--seed", "1"]) == 2
    assert "seed=0" in capsys.readouterr().err
    with pytest.raises(ap.PolicyError, match="not finished"):
        ap.load_policy("base", adapter=str(resumed_directory))

    resumed_updates = []
    run_training(on_update=lambda record: resumed_updates.append(record.update))
    assert resumed_updates == [3, 4, 5]
    expected_weights = (reference_directory / "adapter_model.safetensors").read_bytes()
    assert (resumed_directory / "adapter_model.safetensors").read_bytes() == expected_weights
    assert "| 5 |" in (resumed_directory / "README.md").read_text()
    policy = ap.load_policy("base", adapter=str(resumed_directory))
    assert len(ap.play(policy, ap.load_domain("shop").open(0, max_calls=1)).steps) == 1

    # An edited reward file counts as a changed setting.
    reward_path.write_text("def compute_reward(episode):\n    return episode.rewards.state\n")
    assert run_cli([*command, str(reference_directory)]) == 2
    assert "file has changed" in capsys.readouterr().err


def test_pack_example_truncates_at_token_limit(small_model_path, monkeypatch):
    (root,) = generate_trees("bank", STATE_REWARD, example_count=1)
    tokenizer = AutoTokenizer.from_pretrained(small_model_path)
    complete_example = pack_example(root, tokenizer)
    monkeypatch.setattr(packing, "MAX_EXAMPLE_TOKENS", 320)
    truncated_example = pack_example(root, tokenizer)
    assert len(truncated_example.tokens) <= 320 < len(complete_example.tokens)
    assert truncated_example.target_calls[0] == complete_example.target_calls[0]


def test_train_adapter_rejects_tasks_over_token_limit(small_model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_EXAMPLE_TOKENS", 64)
    with pytest.raises(ap.InputError, match="contain no target call"):
        train_adapter("ack", tmp_path, ["shop"], small_model_path, update_count=1)
