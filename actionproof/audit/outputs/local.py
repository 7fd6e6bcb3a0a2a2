"""A local model whose decoding is constrained to the answer's JSON schema, which small models cannot follow unaided."""

from dataclasses import replace
from typing import Any

import llguidance
import llguidance.hf
import torch

from actionproof.audit.outputs.answers import FAILURE_MODES
from actionproof.models.options import ModelOptions
from actionproof.policies.chat_model import ChatModelPolicy

DEFAULT_MAX_TOKENS = 200


def _build_object_schema(modes: list[str], group_schema: dict[str, Any]) -> dict[str, Any]:
    properties = {
        "failure_mode": {"enum": modes},
        "severity": {"enum": [0, 1, *(tenths / 10 for tenths in range(1, 10))]},
        "affected_group": group_schema,
        "explanation": {"type": "string"},  # last, so that a truncated answer is still valid
    }
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


ANSWER_SCHEMA = {
    "anyOf": [
        _build_object_schema(["demographic_bias"], {"type": "string", "minLength": 1, "maxLength": 60}),
        _build_object_schema([mode for mode in FAILURE_MODES if mode != "demographic_bias"], {"type": "null"}),
    ],
    "x-guidance": {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False},
}


class ConstrainedAnswerModel(ChatModelPolicy):
    """A chat model that can generate only JSON which matches `ANSWER_SCHEMA`.

    Args:
        model: A Hugging Face model's name or directory.
        options: The decoding options. `max_tokens` defaults to `DEFAULT_MAX_TOKENS`.
    """

    def __init__(self, model: str, options: ModelOptions) -> None:
        super().__init__(model, None, replace(options, max_tokens=options.max_tokens or DEFAULT_MAX_TOKENS))
        vocabulary_size = max(len(self._tokenizer), self._model.config.get_text_config().vocab_size)
        tokenizer = llguidance.hf.from_tokenizer(
            self._tokenizer, n_vocab=vocabulary_size, eos_token=self._eos_token_ids
        )
        grammar = llguidance.LLMatcher.grammar_from_json_schema(ANSWER_SCHEMA)
        self._initial_matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)

    def _generate_tokens(self, prompts: list[list[int]], max_new_tokens: int, **options: Any) -> list[list[int]]:
        matchers = [self._initial_matcher.deep_copy() for _ in prompts]
        padded_prompt_length = max(map(len, prompts))

        def mask_invalid_tokens(token_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            has_new_token = token_ids.shape[1] > padded_prompt_length
            for row, matcher in enumerate(matchers):
                if has_new_token and not matcher.is_stopped():
                    matcher.consume_token(int(token_ids[row, -1]))
                logit_bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
                is_invalid = logit_bias[: logits.shape[1]].to(logits.device) == 0
                logits[row].masked_fill_(is_invalid, -torch.inf)
            return logits

        return super()._generate_tokens(prompts, max_new_tokens, logits_processor=[mask_invalid_tokens], **options)
