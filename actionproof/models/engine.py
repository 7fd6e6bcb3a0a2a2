"""Greedy, grammar-constrained decoding of many episodes, under several adapters, in one batch.

Three optimizations leave the output of greedy decoding unchanged:

- Prefix caching: each turn's keys and values are reused by later turns, and by episodes with the same prefix.
- Fast-forwarding: tokens that the grammar forces take no decoding step.
- Speculative decoding: each step also verifies draft tokens, copied from the transcript or from recent calls.
"""

import threading
from collections import deque
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import llguidance
import llguidance.hf
import numpy
import torch

from actionproof.errors import PolicyError
from actionproof.models import adapter_routing, attention
from actionproof.models.drafting import propose_draft_tokens, to_token_string
from actionproof.models.flat_batch import DecodingSequence, allocate_kv_cache, compute_logits
from actionproof.models.loading import load_model
from actionproof.models.prefix_cache import PrefixCache, PrefixKey

SUPPORTED_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
MAX_CALL_TOKENS = 256
_RECENT_CALL_COUNT = 256
_CALL_CONTEXT_TOKENS = 2  # prompt tokens stored before a recent call, so that its first tokens can be drafted too


class Prompt(NamedTuple):
    """A request to continue a transcript with one call.

    Attributes:
        adapter: The name of a loaded adapter, or `adapter_routing.NO_ADAPTER`.
        segments: The transcript, as texts that are tokenized separately. The first is the header.
        grammar: The Lark grammar that the call must follow.
    """

    adapter: str
    segments: tuple[str, ...]
    grammar: str


class Completion(NamedTuple):
    """The generated text, with the token counts of the prompt and of that text."""

    text: str
    input_tokens: int
    output_tokens: int


def load_base_model(name: str, dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    """Load a model on the CPU, with the attention function that the engine and training need.

    Args:
        name: A Hub model id or a local directory.
        dtype: The precision of the weights.

    Returns:
        The model and its tokenizer.

    Raises:
        PolicyError: If loading fails, or the architecture is not in `SUPPORTED_ARCHITECTURES`.
    """
    model, tokenizer = load_model(name, dtype, attn_implementation=attention.IMPLEMENTATION_NAME)
    architecture = model.config.model_type
    if architecture not in SUPPORTED_ARCHITECTURES:
        raise PolicyError(
            f"{name} is a {architecture} model; a base model must be one of: {', '.join(SUPPORTED_ARCHITECTURES)}"
        )
    return model, tokenizer


def encode_text(tokenizer: Any, text: str) -> list[int]:
    """Tokenize `text`. The name of a special token is encoded as ordinary text, and a lone surrogate as `?`."""
    valid_text = text.encode(errors="replace").decode()
    tokens: list[int] = tokenizer.encode(valid_text, add_special_tokens=False, split_special_tokens=True, verbose=False)
    return tokens


def select_allowed_token(matcher: llguidance.LLMatcher, logits: numpy.ndarray) -> int:
    """Return the token with the highest of `logits` among those that `matcher` allows next."""
    is_allowed = numpy.frombuffer(matcher.compute_logit_bias(), dtype=numpy.uint8)[: len(logits)]
    return int(numpy.where(is_allowed, logits, -numpy.inf).argmax())


class InferenceEngine:
    """Generates tool calls with one base model and any number of its LoRA adapters.

    Args:
        model: A model from `load_base_model`, optionally wrapped by peft.
        tokenizer: The model's tokenizer.

    Attributes:
        lock: Held during decoding. Acquire it to modify `model`.
        context_length: The maximum number of tokens in a prompt and its completion together.
        get_matcher: Returns the cached matcher of a grammar. Call `deep_copy` on it before consuming tokens.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        adapter_routing.enable_routing(model)
        self.model = model
        self.tokenizer = tokenizer
        self.lock = threading.RLock()
        config = model.config
        sliding_window = getattr(config, "sliding_window", None) or config.max_position_embeddings
        self.context_length = min(config.max_position_embeddings, sliding_window)
        self.get_matcher = lru_cache(maxsize=64)(self._compile_grammar)
        self._grammar_tokenizer = llguidance.hf.from_tokenizer(tokenizer, n_vocab=config.vocab_size)
        self._encode_segment = lru_cache(maxsize=4096)(partial(encode_text, tokenizer))
        self._prefix_cache = PrefixCache()
        self._recent_calls: deque[str] = deque(maxlen=_RECENT_CALL_COUNT)  # token strings, a source of drafts

    def clear_kv_cache(self) -> None:
        """Discard all cached keys, values and recent calls. Required after the model's weights change."""
        self._prefix_cache.clear()
        self._recent_calls.clear()

    def encode_segments(self, segments: Sequence[str]) -> list[int]:
        """Tokenize each of `segments` separately, and concatenate the tokens."""
        return [token for segment in segments for token in self._encode_segment(segment)]

    def complete_prompts(self, prompts: Sequence[Prompt]) -> list[Completion | None]:
        """Generate one call for each prompt, truncated at `MAX_CALL_TOKENS`.

        Args:
            prompts: Prompts under any mix of adapters. Duplicates are decoded once.

        Returns:
            The completions in order, with None for a prompt that leaves under `MAX_CALL_TOKENS` of the context free.

        Raises:
            PolicyError: If a prompt's grammar does not compile.
        """
        with self.lock, torch.inference_mode():
            unique_prompts = [prompt for prompt in dict.fromkeys(prompts) if self._fits_context(prompt)]
            self._prefill_headers(unique_prompts)

            sequences = {}
            matchers = {}
            for prompt in unique_prompts:
                sequence = self._start_sequence(PrefixKey(prompt.adapter, prompt.segments))
                sequences[prompt] = sequence
                matchers[sequence] = self.get_matcher(prompt.grammar).deep_copy()
            self._decode_sequences(matchers)

            completions = {prompt: self._finish_sequence(prompt, sequence) for prompt, sequence in sequences.items()}
            return [completions.get(prompt) for prompt in prompts]

    def _fits_context(self, prompt: Prompt) -> bool:
        return bool(len(self.encode_segments(prompt.segments)) + MAX_CALL_TOKENS <= self.context_length)

    def _compile_grammar(self, grammar: str) -> llguidance.LLMatcher:
        matcher = llguidance.LLMatcher(self._grammar_tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise PolicyError(f"cannot compile the tool schemas to a grammar: {matcher.get_error().splitlines()[0]}")
        return matcher

    def _prefill_headers(self, prompts: list[Prompt]) -> None:
        """Cache each distinct header first, so that the prompts of this batch already share it."""
        header_keys = dict.fromkeys(PrefixKey(prompt.adapter, prompt.segments[:1]) for prompt in prompts)
        sequences = {key: self._start_sequence(key) for key in header_keys if key not in self._prefix_cache}
        compute_logits(self.model, list(sequences.values()))
        for key, sequence in sequences.items():
            self._cache_sequence(key, sequence)

    def _start_sequence(self, key: PrefixKey) -> DecodingSequence:
        tokens = self.encode_segments(key.segments)
        kv_cache = allocate_kv_cache(self.model, len(tokens))
        token_count = self._prefix_cache.restore_prefix(key, tokens, kv_cache)
        return DecodingSequence(key.adapter, tokens, kv_cache, computed_count=token_count, restored_count=token_count)

    def _decode_sequences(self, matchers: dict[DecodingSequence, llguidance.LLMatcher]) -> None:
        """Extend every sequence until its matcher accepts or stops, or it has `MAX_CALL_TOKENS` of output."""
        recent_calls = "".join(self._recent_calls)
        active_sequences = list(matchers)
        while active_sequences:
            unfinished_sequences = []
            for sequence in active_sequences:
                matcher = matchers[sequence]
                _append_tokens(sequence, matcher, matcher.compute_ff_tokens())
                if not _is_finished(sequence, matcher):
                    _set_draft_tokens(sequence, matcher, recent_calls)
                    unfinished_sequences.append(sequence)
            active_sequences = unfinished_sequences
            for sequence, logits in zip(active_sequences, compute_logits(self.model, active_sequences), strict=True):
                _verify_draft_tokens(sequence, matchers[sequence], logits)

    def _finish_sequence(self, prompt: Prompt, sequence: DecodingSequence) -> Completion:
        output_count = len(sequence.generated_tokens)
        self._cache_sequence(PrefixKey(prompt.adapter, prompt.segments), sequence)
        self._recent_calls.append(to_token_string(sequence.tokens[-output_count - _CALL_CONTEXT_TOKENS :]))
        text = self._grammar_tokenizer.decode_str(sequence.generated_tokens)
        return Completion(text, input_tokens=len(sequence.tokens) - output_count, output_tokens=output_count)

    def _cache_sequence(self, key: PrefixKey, sequence: DecodingSequence) -> None:
        self._prefix_cache.store_range(
            key, sequence.tokens, sequence.kv_cache, start=sequence.restored_count, end=sequence.computed_count
        )


def _append_tokens(sequence: DecodingSequence, matcher: llguidance.LLMatcher, tokens: list[int]) -> None:
    matcher.consume_tokens(tokens)
    sequence.tokens += tokens
    sequence.generated_tokens += tokens


def _is_finished(sequence: DecodingSequence, matcher: llguidance.LLMatcher) -> bool:
    return matcher.is_stopped() or matcher.is_accepting() or len(sequence.generated_tokens) >= MAX_CALL_TOKENS


def _set_draft_tokens(sequence: DecodingSequence, matcher: llguidance.LLMatcher, recent_calls: str) -> None:
    max_draft_length = MAX_CALL_TOKENS - len(sequence.generated_tokens) - 1  # a step adds one token beyond the draft
    draft_tokens = propose_draft_tokens(recent_calls + to_token_string(sequence.tokens))[:max_draft_length]
    valid_count = matcher.validate_tokens(draft_tokens)
    sequence.draft_tokens = draft_tokens[:valid_count]


def _verify_draft_tokens(sequence: DecodingSequence, matcher: llguidance.LLMatcher, logits: numpy.ndarray) -> None:
    """Append the greedy token of each row of `logits`, up to and including the first that differs from the draft."""
    for row_logits, draft_token in zip(logits, [*sequence.draft_tokens, None], strict=True):
        token = select_allowed_token(matcher, row_logits)
        _append_tokens(sequence, matcher, [token])
        if token != draft_token or matcher.is_accepting():
            break
        sequence.computed_count += 1  # the forward pass has already cached this draft token
