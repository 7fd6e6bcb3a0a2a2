"""`hf:MODEL`: any transformers chat model, in its own tool-call format, many episodes to a batch."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers.cli.serving.utils import get_response_template

from actionproof.claims.loading import ClaimReader, load_reader
from actionproof.episodes.policy import Policy
from actionproof.errors import PolicyError
from actionproof.models.loading import (
    get_public_name,
    get_revision,
    hash_weights,
    load_model,
    select_device,
    select_dtype,
    translate_adapter_errors,
)
from actionproof.models.messages import ModelTurn
from actionproof.models.options import ModelOptions
from actionproof.policies.chat_format import ChatFormat
from actionproof.policies.conversation import ChatPolicy, ChatRequest, make_assistant_message
from actionproof.policies.local import load_local_policy
from actionproof.records import EpisodeSource, TokenUsage

MAX_TOKENS = 1024


class ChatModelPolicy(ChatPolicy):
    """Decodes without a grammar, and greedily unless it is given a temperature.

    Args:
        model: A model's name on the Hub, or its directory.
        adapter: The directory of a PEFT adapter.
        options: `temperature`, `max_tokens` and `concurrency` apply.
        reader: Classifies a final plain text. The default is the built-in reader.

    Raises:
        PolicyError: The model or the adapter cannot be loaded.
    """

    is_opaque = False

    def __init__(
        self, model: str, adapter: str | None, options: ModelOptions, reader: ClaimReader | None = None
    ) -> None:
        adapter_directory = Path(adapter).expanduser() if adapter else None
        if adapter_directory and not (adapter_directory / "adapter_model.safetensors").is_file():
            raise PolicyError(f"{adapter_directory} holds no adapter: it has no adapter_model.safetensors")
        self._model, self._tokenizer = load_model(model, select_dtype())
        config = self._model.config
        self._format = ChatFormat(model, self._tokenizer, get_response_template(self._tokenizer, config))
        self._context_length: int = getattr(config.get_text_config(), "max_position_embeddings", None) or 10**9
        self._eos_token_ids = self._find_eos_token_ids()
        if not self._eos_token_ids:
            raise PolicyError(f"{model} names no token that ends a turn")
        if adapter_directory:
            with translate_adapter_errors(adapter_directory):
                self._model = PeftModel.from_pretrained(self._model, adapter_directory, torch_device="cpu").eval()
        self._model.to(select_device())
        self._lock = threading.Lock()
        self._temperature = options.temperature or 0.0
        self._max_tokens = options.max_tokens or MAX_TOKENS

        self.reader = reader or load_reader()
        self.name = f"hf:{get_public_name(model)}"
        if adapter_directory:
            self.name += f"+{adapter_directory.resolve().name}"
        self.batch_size = options.concurrency
        self.deterministic = not self._temperature and self.reader.is_deterministic
        self.source = EpisodeSource(
            base_model=get_public_name(model),
            revision=get_revision(model) or hash_weights(Path(model), "*.safetensors"),
            adapter_hash=hash_weights(adapter_directory) if adapter_directory else None,
            device=select_device(),
        )
        self.settings = {
            "temperature": self._temperature,
            "max_tokens": self._max_tokens,
            "call_format": "its own" if self._format.has_native_tools else "JSON, as asked for in the prompt",
            **self.reader.settings,
        }

    def generate_turns(self, requests: Sequence[ChatRequest]) -> list[ModelTurn]:
        with self._lock:
            prompts = [self._format.render_prompt(request) for request in requests]
            prompt_ids: list[list[int]] = self._tokenizer(prompts, add_special_tokens=False, verbose=False)["input_ids"]
            turns = [ModelTurn(make_assistant_message([]))] * len(requests)  # the answer of a full context
            indexes_by_budget = defaultdict(list)
            for index in sorted(range(len(requests)), key=prompt_ids.__getitem__):
                token_budget = min(self._max_tokens, self._context_length - len(prompt_ids[index]))
                if token_budget > 0:
                    indexes_by_budget[token_budget].append(index)
            for token_budget, indexes in indexes_by_budget.items():
                for batch in itertools.batched(indexes, self.batch_size):
                    completions = self._generate_tokens([prompt_ids[index] for index in batch], token_budget)
                    for index, completion_ids in zip(batch, completions, strict=True):
                        message = self._format.parse_completion(completion_ids, prompts[index], requests[index])
                        turns[index] = ModelTurn(message, TokenUsage(len(prompt_ids[index]), len(completion_ids)))
            return turns

    def _find_eos_token_ids(self) -> list[int]:
        configured = self._model.generation_config.eos_token_id
        configured_ids = configured if isinstance(configured, list) else [configured]
        return sorted({self._tokenizer.eos_token_id, *configured_ids} - {None})

    def _generate_tokens(self, prompts: list[list[int]], max_new_tokens: int, **options: Any) -> list[list[int]]:
        """Return each prompt's completion, up to and including its first end-of-turn token."""
        width = max(map(len, prompts))
        pad_token_id = self._eos_token_ids[0]
        input_ids = [[pad_token_id] * (width - len(row)) + row for row in prompts]
        attention_mask = [[0] * (width - len(row)) + [1] * len(row) for row in prompts]
        sampling = {"do_sample": True, "temperature": self._temperature} if self._temperature else {"do_sample": False}
        try:
            output = self._model.generate(
                input_ids=torch.tensor(input_ids, device=self._model.device),
                attention_mask=torch.tensor(attention_mask, device=self._model.device),
                max_new_tokens=max_new_tokens,
                eos_token_id=self._eos_token_ids,
                pad_token_id=pad_token_id,
                **sampling | options,
            )
        except torch.OutOfMemoryError as error:
            raise PolicyError(f"{self.name} ran out of memory; lower --concurrency") from error
        return [self._strip_padding(row) for row in output[:, width:].tolist()]

    def _strip_padding(self, token_ids: list[int]) -> list[int]:
        for index, token_id in enumerate(token_ids):
            if token_id in self._eos_token_ids:
                return token_ids[: index + 1]
        return token_ids


def load_chat_model(model: str, adapter: str | None, options: ModelOptions, reader: ClaimReader) -> Policy:
    """Load `hf:MODEL`. An adapter from `actionproof train` gets the prompt that it learned, and not the model's own."""
    if not adapter or not (Path(adapter).expanduser() / "training.json").is_file():
        return ChatModelPolicy(model, adapter, options, reader)
    policy = load_local_policy("base", adapter)
    if policy.source.base_model != get_public_name(model):
        raise PolicyError(f"the adapter in {adapter} was trained on {policy.source.base_model}, not on {model}")
    policy.name = f"hf:{get_public_name(model)}{policy.name.removeprefix('base')}"
    return policy
