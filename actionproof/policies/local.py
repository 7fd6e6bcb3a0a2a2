"""Local policies: `base`, the shipped adapters, and adapters from `actionproof train`, on one engine per base model."""

import json
import re
import threading
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from peft import PeftModel
from safetensors import safe_open

from actionproof.episodes.policy import Policy, Rollout
from actionproof.errors import PolicyError, format_exception
from actionproof.loading import get_data_path
from actionproof.models import adapter_routing
from actionproof.models.engine import InferenceEngine, Prompt, load_base_model
from actionproof.models.loading import (
    get_public_name,
    get_revision,
    hash_weights,
    select_device,
    select_dtype,
    translate_adapter_errors,
)
from actionproof.policies import prompt
from actionproof.policies.shipped import BASE_MODEL, SHIPPED_ADAPTERS
from actionproof.records import Call, EpisodeSource, TokenUsage
from actionproof.tools.executor import ToolSpec

# On ZeroGPU, loading to any device but the CPU fails. An adapter runs fastest in the base model's precision.
ADAPTER_LOAD_OPTIONS: dict[str, Any] = {"torch_device": "cpu", "autocast_adapter_dtype": False}
_LORA_WEIGHT_NAME = re.compile(r".+\.layers\.\d+\..+\.lora_[AB]\.weight")
_engines_lock = threading.RLock()
_engines: dict[str, InferenceEngine] = {}  # by base model


class LocalPolicy(Policy):
    """Decodes each call greedily from the plain-text transcript, constrained by the tool schemas.

    Args:
        name: The policy's name in episode records.
        engine: Policies that share an engine are batched together.
        adapter: The name of an adapter that is loaded in `engine`, or `adapter_routing.NO_ADAPTER`.
        source: The provenance to store in episode records.
    """

    batch_size = 64
    deterministic = True
    is_opaque = False

    def __init__(self, name: str, engine: InferenceEngine, adapter: str, source: EpisodeSource) -> None:
        self.name = name
        self.engine = engine
        self.adapter = adapter
        self.source = source

    @property
    def batch_key(self) -> Hashable:
        return self.engine

    def select_calls(self, rollouts: Sequence[Rollout]) -> list[Call | None]:
        """Return the next call of each rollout, or None where the transcript exceeds the model's context."""
        completions = self.engine.complete_prompts([_build_prompt(rollout) for rollout in rollouts])
        calls: list[Call | None] = []
        for rollout, completion in zip(rollouts, completions, strict=True):
            if completion is None:
                calls.append(None)
            else:
                rollout.add_usage(TokenUsage(completion.input_tokens, completion.output_tokens))
                calls.append(prompt.parse_call(completion.text))
        return calls


def get_shared_engine(base_model: str = BASE_MODEL) -> InferenceEngine:
    """Return the process-wide engine of a base model, loading it on first use.

    The weights are loaded on the CPU and then moved, with no forward pass, as ZeroGPU requires at start-up.

    Args:
        base_model: A Hub model id or a local directory. The default is loaded with both shipped adapters.

    Raises:
        PolicyError: If the model cannot be loaded, or its architecture is unsupported.
    """
    with _engines_lock:
        if base_model not in _engines:
            model, tokenizer = load_base_model(base_model, select_dtype())
            engine = InferenceEngine(model, tokenizer)
            if base_model == BASE_MODEL:
                for name in SHIPPED_ADAPTERS:
                    _load_adapter(engine, _get_shipped_adapter_directory(name))
            engine.model.to(select_device())
            _engines[base_model] = engine
        return _engines[base_model]


def load_local_policy(name: str, adapter: str | None = None) -> LocalPolicy:
    """Load a local policy.

    Args:
        name: `state-lora`, `ack-lora` or `base`.
        adapter: For `base`, the directory of an adapter to apply. Its configuration selects the base model.

    Returns:
        The policy. With `adapter`, its name is `base+<directory name>`.

    Raises:
        PolicyError: If the adapter is missing, unfinished or not plain LoRA, or the base model cannot be loaded.
    """
    directory = None
    if name in SHIPPED_ADAPTERS:
        directory = _get_shipped_adapter_directory(name)
    elif adapter:
        directory = Path(adapter).expanduser()
        name = f"base+{directory.resolve().name}"
    base_model = _read_base_model_name(directory) if directory else BASE_MODEL
    engine = get_shared_engine(base_model)
    adapter_hash = _load_adapter(engine, directory) if directory else None
    source = EpisodeSource(
        base_model=get_public_name(base_model),
        revision=get_revision(base_model),
        adapter_hash=adapter_hash,
        device=select_device(),
    )
    return LocalPolicy(name, engine, adapter_hash or adapter_routing.NO_ADAPTER, source)


def _build_prompt(rollout: Rollout) -> Prompt:
    assert isinstance(rollout.policy, LocalPolicy)
    segments = tuple(prompt.format_transcript(rollout.world))
    return Prompt(rollout.policy.adapter, segments, _get_grammar(tuple(rollout.world.task_instance.tools.values())))


@lru_cache(maxsize=64)
def _get_grammar(tools: tuple[ToolSpec, ...]) -> str:
    return prompt.build_grammar([tool.schema for tool in tools])


def _get_shipped_adapter_directory(name: str) -> Path:
    return get_data_path("assets") / name


def _read_base_model_name(directory: Path) -> str:
    try:
        config = json.loads((directory / "adapter_config.json").read_bytes())
        return str(config["base_model_name_or_path"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        if (directory / "training.json").exists():
            raise PolicyError(
                f"the training run in {directory} is not finished; rerun its `actionproof train` command to resume it"
            ) from error
        raise PolicyError(f"{directory} holds no adapter: {format_exception(error)}") from error


def _load_adapter(engine: InferenceEngine, directory: Path) -> str:
    """Load the adapter in `directory` unless `engine` has it, and return its name there: the hash of its weights."""
    weights_path = directory / "adapter_model.safetensors"
    with translate_adapter_errors(directory), engine.lock, safe_open(weights_path, "pt") as weights:
        if not all(map(_LORA_WEIGHT_NAME.fullmatch, weights.keys())):
            raise ValueError("it contains more than plain LoRA weights of the decoder layers; use --policy hf:MODEL")
        adapter_hash = str(hash_weights(directory))
        if not isinstance(engine.model, PeftModel):
            engine.model = PeftModel.from_pretrained(engine.model, directory, adapter_hash, **ADAPTER_LOAD_OPTIONS)
        elif adapter_hash not in engine.model.peft_config:
            engine.model.load_adapter(directory, adapter_hash, **ADAPTER_LOAD_OPTIONS)
        adapter_routing.enable_routing(engine.model.eval())
    return adapter_hash
