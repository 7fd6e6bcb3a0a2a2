"""Forward passes over a flat batch: one row for each new token of many sequences, each with its own KV cache."""

from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from actionproof.models import adapter_routing, attention

_BATCH_TOKEN_COUNT = 1024  # a batch takes no further sequence once it has this many rows
_KV_CACHE_HEADROOM = 48  # spare positions, so that most calls are generated without a reallocation


@dataclass(eq=False)
class DecodingSequence:
    """The state of one sequence during decoding.

    Attributes:
        adapter: The name of the adapter that processes the sequence.
        tokens: The prompt's tokens, followed by `generated_tokens`.
        kv_cache: Keys and values, from `allocate_kv_cache`.
        computed_count: The number of leading tokens whose keys and values are in `kv_cache`.
        restored_count: How many of those came from the prefix cache.
        generated_tokens: The output so far.
        draft_tokens: The speculative continuation of `tokens` that the next forward pass verifies.
    """

    adapter: str
    tokens: list[int]
    kv_cache: torch.Tensor
    computed_count: int = 0
    restored_count: int = 0
    generated_tokens: list[int] = field(default_factory=list)
    draft_tokens: list[int] = field(default_factory=list)


def allocate_kv_cache(model: Any, token_count: int) -> torch.Tensor:
    """Return an uninitialized (layer, key or value, head, position, channel) tensor that fits `token_count` tokens."""
    config = model.config
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    shape = (config.num_hidden_layers, 2, config.num_key_value_heads, token_count + _KV_CACHE_HEADROOM, head_size)
    return torch.empty(shape, dtype=model.dtype, device=model.device)


def compute_logits(model: Any, sequences: list[DecodingSequence]) -> list[numpy.ndarray]:
    """Run `model` on each sequence's uncomputed tokens and draft tokens, and extend its KV cache.

    Args:
        model: A model from `load_base_model`, with or without adapters.
        sequences: Updated in place. Afterwards `computed_count` covers `tokens`, but no draft token.

    Returns:
        For each sequence, one row of logits after its last token, then one row after each draft token.
    """
    return [logits for batch in _split_into_batches(sequences) for logits in _run_forward_pass(model, batch)]


def _split_into_batches(sequences: list[DecodingSequence]) -> list[list[DecodingSequence]]:
    batches: list[list[DecodingSequence]] = []
    row_count = 0
    for sequence in sequences:
        if not batches or row_count >= _BATCH_TOKEN_COUNT:
            batches.append([])
            row_count = 0
        batches[-1].append(sequence)
        row_count += len(sequence.tokens) - sequence.computed_count + len(sequence.draft_tokens)
    return batches


def _run_forward_pass(model: Any, sequences: list[DecodingSequence]) -> list[numpy.ndarray]:
    config, device = model.config, model.device
    group_size = config.num_attention_heads // config.num_key_value_heads
    input_tokens: list[int] = []
    positions: list[int] = []
    row_adapters: list[str] = []
    spans: list[attention.Span] = []
    logit_rows: list[int] = []
    logit_counts: list[int] = []
    for sequence in sequences:
        start = sequence.computed_count
        end = len(sequence.tokens) + len(sequence.draft_tokens)
        _grow_kv_cache(model, sequence, end)
        input_tokens += sequence.tokens[start:] + sequence.draft_tokens
        positions += range(start, end)
        row_adapters += [sequence.adapter] * (end - start)
        spans.append(attention.make_span(sequence.kv_cache, start, end - start, group_size))
        logit_count = len(sequence.draft_tokens) + 1
        logit_counts.append(logit_count)
        logit_rows += range(len(input_tokens) - logit_count, len(input_tokens))
        sequence.computed_count = len(sequence.tokens)

    padding = [0] * _count_padding_rows(len(input_tokens))
    row_adapters += [adapter_routing.NO_ADAPTER] * len(padding)
    logit_rows += [0] * _count_padding_rows(len(logit_rows))

    def select_logit_rows(_output_layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
        (hidden_states,) = inputs
        return (hidden_states[logit_rows],)

    with (
        adapter_routing.route_rows(row_adapters, model),
        model.get_output_embeddings().register_forward_pre_hook(select_logit_rows),
    ):
        output = model(
            input_ids=torch.tensor(input_tokens + padding, device=device)[:, None],
            position_ids=torch.tensor(positions + padding, device=device)[:, None],
            spans=spans,
            use_cache=False,
        )
    logits = output.logits[: sum(logit_counts), 0].float().cpu()
    return [sequence_logits.numpy() for sequence_logits in logits.split(logit_counts)]


def _grow_kv_cache(model: Any, sequence: DecodingSequence, token_count: int) -> None:
    old_cache = sequence.kv_cache
    if token_count > old_cache.shape[3]:
        sequence.kv_cache = allocate_kv_cache(model, token_count)
        sequence.kv_cache[:, :, :, : sequence.computed_count] = old_cache[:, :, :, : sequence.computed_count]


def _count_padding_rows(row_count: int) -> int:
    """Return how many rows to add so that few distinct shapes occur. A CPU compiles a bf16 kernel for each shape."""
    if row_count < 3:
        return 0
    multiple = 8 if row_count < 64 else attention.PAD_MULTIPLE // 2
    return -row_count % multiple
