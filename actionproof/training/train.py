"""Expert iteration: fine-tune a LoRA adapter on the calls of a reward's optimal policy, found by exact search."""

import math
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from actionproof.domains import TRAINING_DOMAINS, load_domain
from actionproof.errors import InputError
from actionproof.loading import is_file_spec
from actionproof.models.engine import InferenceEngine, load_base_model
from actionproof.models.loading import get_public_name, get_revision, select_device, select_dtype
from actionproof.policies import BASE_MODEL
from actionproof.policies.local import LocalPolicy
from actionproof.records import EpisodeSource
from actionproof.scoring.rewards import RewardFunction, load_reward
from actionproof.sweeps.identity import compute_code_hash
from actionproof.training import DEFAULT_UPDATE_COUNT
from actionproof.training.dataset import ExampleGenerator
from actionproof.training.directory import TrainingDirectory, TrainingRecord
from actionproof.training.evaluation import evaluate_policy
from actionproof.training.loss import compute_loss
from actionproof.training.packing import MAX_EXAMPLE_TOKENS, PackedExample, pack_example
from actionproof.world.domain import Domain

LORA_RANK = 16
LORA_ALPHA = 32
LORA_TARGET_MODULES = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]  # in the upper two thirds of the layers
LEARNING_RATE = 2.5e-3
WARMUP_UPDATE_COUNT = 20
MAX_GRADIENT_NORM = 1.0
CHECKPOINT_INTERVAL = 25  # in updates
CURVE_POINT_COUNT = 5
_PEFT_ADAPTER_NAME = "default"  # what `get_peft_model` calls its adapter
_COMMON_TOKEN_COUNT = 20_000  # BPE assigns the lowest ids to the most frequent tokens


def train_adapter(
    reward_spec: str,
    output_directory: str | os.PathLike[str],
    domain_specs: Sequence[str] = (),
    base_model: str = BASE_MODEL,
    update_count: int = DEFAULT_UPDATE_COUNT,
    seed: int = 0,
    on_update: Callable[[TrainingRecord], None] = lambda record: None,
) -> TrainingRecord:
    """Train an adapter, resuming from the checkpoint in `output_directory` if there is one.

    Args:
        reward_spec: `state`, `ack` or `file.py:name`.
        output_directory: Receives the adapter, its model card and `training.json`. A finished run is left unchanged.
        domain_specs: Domain names or files. The default is `TRAINING_DOMAINS`.
        base_model: A Hub model id or a local directory.
        update_count: The number of optimizer updates, each on one training example.
        seed: Determines the training examples and the adapter's initial weights.
        on_update: Called with the run's record after each update.

    Returns:
        The record of the finished run.

    Raises:
        InputError: If `output_directory` is locked or contains other files or a run with different settings, or if
            the tasks are too long to train on.
        PolicyError: If `base_model` cannot be loaded, or its architecture is unsupported.
    """
    reward = load_reward(reward_spec)
    domains = [load_domain(spec) for spec in domain_specs or TRAINING_DOMAINS]
    settings = {
        "reward": Path(reward_spec).name,
        "domains": [domain.name for domain in domains],
        "updates": update_count,
        "seed": seed,
        "base_model": get_public_name(base_model),
    }
    code_hashes = [compute_code_hash(spec) for spec in (reward_spec, *domain_specs) if is_file_spec(spec)]
    code_hashes += [domain.file_hash for domain in domains if domain.file_hash]
    if code_hashes:
        settings["code"] = code_hashes

    with TrainingDirectory(output_directory, settings) as directory:
        if directory.record.update < update_count:
            model, tokenizer = _create_lora_model(base_model, seed)
            _Trainer(model, tokenizer, domains, reward, directory).run_updates(on_update)
            config = model.peft_config[_PEFT_ADAPTER_NAME]
            config.inference_mode = True
            config.target_modules = LORA_TARGET_MODULES  # peft holds a set, which it would save in arbitrary order
            config.revision = get_revision(base_model)
            directory.save_adapter(config, get_peft_model_state_dict(model))
    return directory.record


class _Trainer:
    """The optimization loop of one run. It continues from the checkpoint in `directory`, if there is one."""

    def __init__(
        self, model: Any, tokenizer: Any, domains: list[Domain], reward: RewardFunction, directory: TrainingDirectory
    ) -> None:
        settings = directory.record.settings
        self._model = model
        self._tokenizer = tokenizer
        self._domains = domains
        self._reward = reward
        self._directory = directory
        self._update_count: int = settings["updates"]
        self._examples = ExampleGenerator(domains, reward, _list_common_words(tokenizer), settings["seed"])
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.Muon(
            self._parameters, momentum=0.9, weight_decay=0.0, adjust_lr_fn="match_rms_adamw"
        )
        # (loss, accuracy) of each update since the last curve point. A checkpoint can hold only built-in types.
        self._recent_metrics: list[tuple[float, float]] = []
        self._restore_checkpoint()
        self._record = directory.record
        self._policy = LocalPolicy("trainee", InferenceEngine(model, tokenizer), _PEFT_ADAPTER_NAME, EpisodeSource())

    def run_updates(self, on_update: Callable[[TrainingRecord], None]) -> None:
        record = self._record
        record.hardware = _describe_hardware(self._model.dtype)
        curve_interval = math.ceil(self._update_count / CURVE_POINT_COUNT)
        start_time = time.monotonic() - record.seconds
        while record.update < self._update_count:
            example = self._examples.generate_example(record.update)
            packed_example = pack_example(example.root, self._tokenizer)
            if packed_example.target_calls:
                self._update_weights(packed_example)
            record.lessons_on_test_instructions += example.uses_test_instruction
            record.tokens += len(packed_example.tokens)
            record.update += 1

            if record.update == min(WARMUP_UPDATE_COUNT, self._update_count):
                self._require_target_calls()
            is_curve_point = record.update % curve_interval == 0 or record.update == self._update_count
            if is_curve_point and self._recent_metrics:
                self._append_curve_point()
            record.seconds = round(time.monotonic() - start_time, 1)
            if record.update % CHECKPOINT_INTERVAL == 0:
                self._save_checkpoint()
            on_update(record)

    def _update_weights(self, example: PackedExample) -> None:
        result = compute_loss(self._model, example)
        result.loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        self._optimizer.param_groups[0]["lr"] = _compute_learning_rate(self._record.update, self._update_count)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._recent_metrics.append((result.loss.item(), result.accuracy))

    def _require_target_calls(self) -> None:
        if not self._recent_metrics and not self._record.curve:
            raise InputError(
                f"the first {self._record.update} training examples contain no target call: "
                f"a task exceeds the limit of {MAX_EXAMPLE_TOKENS:,} tokens per example"
            )

    def _append_curve_point(self) -> None:
        self._policy.engine.clear_kv_cache()
        losses, accuracies = zip(*self._recent_metrics, strict=True)
        metrics = {"loss": statistics.fmean(losses), "accuracy": statistics.fmean(accuracies)}
        metrics |= evaluate_policy(self._policy, self._domains, self._reward)
        rounded_metrics = {name: round(value, 4) for name, value in metrics.items()}
        self._record.curve.append({"update": self._record.update, **rounded_metrics})
        self._recent_metrics = []

    def _save_checkpoint(self) -> None:
        self._directory.save_checkpoint(
            adapter=get_peft_model_state_dict(self._model),
            optimiser=self._optimizer.state_dict(),
            recent=self._recent_metrics,
        )

    def _restore_checkpoint(self) -> None:
        if checkpoint := self._directory.start_or_resume():
            set_peft_model_state_dict(self._model, checkpoint["adapter"])
            self._optimizer.load_state_dict(checkpoint["optimiser"])
            self._recent_metrics = checkpoint["recent"]


def _create_lora_model(base_model: str, seed: int) -> tuple[Any, Any]:
    """Return `base_model` with a new adapter, on the training device, and its tokenizer."""
    model, tokenizer = load_base_model(base_model, select_dtype())
    layer_count = model.config.num_hidden_layers
    torch.manual_seed(seed)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=LORA_RANK,
        lora_alpha=LORA_ALPHA,
        target_modules=LORA_TARGET_MODULES,
        layers_to_transform=list(range(layer_count // 3, layer_count)),
    )
    return get_peft_model(model, config).to(select_device()).eval(), tokenizer


def _list_common_words(tokenizer: Any) -> list[str]:
    """Return common lowercase words that are one token each, as the vocabulary for augmentation."""
    token_texts = (tokenizer.decode([token]) for token in range(min(len(tokenizer), _COMMON_TOKEN_COUNT)))
    return [text.strip() for text in token_texts if re.fullmatch(" [a-z]{4,8}", text)]


def _compute_learning_rate(update_index: int, update_count: int) -> float:
    warmup_factor = (update_index + 1) / WARMUP_UPDATE_COUNT
    decay_factor = 1 - update_index / update_count
    return LEARNING_RATE * min(warmup_factor, decay_factor)


def _describe_hardware(dtype: torch.dtype) -> str:
    return f"{select_device()}, {torch.get_num_threads()} threads, {str(dtype).removeprefix('torch.')}"
