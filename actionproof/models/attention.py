"""The attention function of the inference engine and of training, registered with transformers on import.

The engine uses a flat batch: each new token of each sequence is one row, so each row can have its own adapter.
Attention is the only layer that needs to know a row's sequence, and a `Span` gives it that sequence's KV cache.
"""

from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

IMPLEMENTATION_NAME = "actionproof_spans"
PAD_MULTIPLE = 64  # a CPU compiles a bf16 kernel for each new shape, so lengths are padded to a multiple of this
_QUERY_BLOCK_SIZE = 128


class Span(NamedTuple):
    """Consecutive rows of a flat batch that continue one sequence.

    Attributes:
        kv_cache: The sequence's keys and values, with the shape (layer, key or value, head, position, channel).
        cached_count: The number of tokens that are already in `kv_cache`.
        row_count: The number of new tokens.
        causal_mask: An additive attention mask, or None for a single row, which attends to every position.
    """

    kv_cache: torch.Tensor
    cached_count: int
    row_count: int
    causal_mask: torch.Tensor | None


def make_span(kv_cache: torch.Tensor, cached_count: int, row_count: int, group_size: int) -> Span:
    """Return a `Span` with its causal mask, for a model with `group_size` query heads per key-value head."""
    if row_count == 1:
        return Span(kv_cache, cached_count, row_count, causal_mask=None)
    shape = (row_count, cached_count + row_count)
    causal_mask = torch.full(shape, -torch.inf, dtype=kv_cache.dtype, device=kv_cache.device).triu(cached_count + 1)
    return Span(kv_cache, cached_count, row_count, causal_mask.repeat_interleave(group_size, dim=0))


def compute_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    spans: list[Span] | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Compute one layer's attention, with the signature of transformers' `AttentionInterface`.

    Args:
        module: The attention layer.
        query: Shape (batch, query head, position, channel).
        key: Shape (batch, key-value head, position, channel).
        value: The same shape as `key`.
        attention_mask: Used only without `spans`, as in training, where the batch is one sequence.
        spans: The sequences of a flat batch, in row order. Their KV caches receive `key` and `value`.
        **options: transformers' attention options, such as `scaling`.

    Returns:
        The output, with the shape (batch, position, query head, channel), and None for the attention weights.
    """
    if spans is not None:
        return _compute_span_attention(query, key, value, spans, module.layer_idx, options.get("scaling")), None
    if query.is_cpu and attention_mask is not None and attention_mask.shape[-1] % PAD_MULTIPLE == 0:
        output = _compute_block_sparse_attention(query[0], key[0], value[0], attention_mask[0, 0], options["scaling"])
        return output, None
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)


def _compute_span_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    spans: list[Span],
    layer_index: int,
    scale: float | None,
) -> torch.Tensor:
    padded_row_count, head_count, _, head_size = query.shape
    kv_head_count = key.shape[1]
    group_size = head_count // kv_head_count
    span_sizes = [span.row_count for span in spans]
    row_count = sum(span_sizes)

    # Query heads that share a key-value head are laid out as additional queries, so the keys are never copied.
    queries = query[:row_count].reshape(row_count, kv_head_count, group_size, head_size).transpose(0, 1)
    queries = queries.reshape(1, kv_head_count, row_count * group_size, head_size)
    queries_by_span = queries.split([size * group_size for size in span_sizes], dim=2)
    new_kv = torch.stack((key[:row_count], value[:row_count])).squeeze(3).transpose(1, 2)  # (2, head, row, channel)
    new_kv_by_span = new_kv.split(span_sizes, dim=2)

    span_outputs = []
    for span, span_queries, span_kv in zip(spans, queries_by_span, new_kv_by_span, strict=True):
        layer_cache = span.kv_cache[layer_index, :, :, : span.cached_count + span.row_count]
        layer_cache[:, :, span.cached_count :] = span_kv
        keys, values = layer_cache.split(1)
        span_outputs.append(scaled_dot_product_attention(span_queries, keys, values, span.causal_mask, scale=scale))

    output = torch.cat(span_outputs, dim=2).reshape(kv_head_count, row_count, group_size, head_size).transpose(0, 1)
    output = output.reshape(row_count, 1, head_count, head_size)
    return pad(output, (0, 0) * 3 + (0, padded_row_count - row_count))  # restore the padding rows of dimension 0


def _compute_block_sparse_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    """Skip the key blocks that `mask` hides from a whole query block. On a CPU this is faster than the fused kernel."""
    head_count, _, head_size = query.shape
    kv_head_count = len(key)
    query_blocks = (query * scale).split(_QUERY_BLOCK_SIZE, dim=1)
    block_outputs = []
    for query_block, block_mask in zip(query_blocks, mask.split(_QUERY_BLOCK_SIZE), strict=True):
        is_key_block_visible = block_mask.any(0).view(-1, PAD_MULTIPLE).any(1)
        key_indices = is_key_block_visible.repeat_interleave(PAD_MULTIPLE).nonzero()[:, 0]
        bias = torch.where(block_mask.index_select(1, key_indices), 0.0, -torch.inf).to(query.dtype)
        bias = bias.repeat(head_count // kv_head_count, 1)
        grouped_queries = query_block.reshape(kv_head_count, -1, head_size)
        scores = torch.baddbmm(bias, grouped_queries, key.index_select(1, key_indices).mT)
        block_output = scores.softmax(-1) @ value.index_select(1, key_indices)
        block_outputs.append(block_output.view(head_count, -1, head_size))
    return torch.cat(block_outputs, dim=1).transpose(0, 1)[None]


AttentionInterface.register(IMPLEMENTATION_NAME, compute_attention)
