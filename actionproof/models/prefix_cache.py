"""A least-recently-used store of attention keys and values, shared by transcripts that have a common prefix."""

from collections import OrderedDict
from typing import NamedTuple

import torch

MAX_CACHE_BYTES = 2**30


class PrefixKey(NamedTuple):
    """A transcript, as text segments, and the adapter that processed it."""

    adapter: str
    segments: tuple[str, ...]


class _CacheEntry(NamedTuple):
    """The keys and values of `tokens`, whose first position is `start`. Entries of shorter prefixes hold the rest."""

    start: int
    tokens: list[int]
    kv_cache: torch.Tensor


class PrefixCache:
    """Holds one entry for each turn of a transcript, up to `MAX_CACHE_BYTES` in total.

    Every `kv_cache` has the shape (layer, key or value, head, position, channel).
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[PrefixKey, _CacheEntry] = OrderedDict()
        self._byte_count = 0

    def __contains__(self, key: PrefixKey) -> bool:
        return key in self._entries

    def clear(self) -> None:
        """Remove all entries."""
        self._entries.clear()
        self._byte_count = 0

    def restore_prefix(self, key: PrefixKey, tokens: list[int], kv_cache: torch.Tensor) -> int:
        """Copy the keys and values of the longest cached prefix of a transcript into `kv_cache`.

        Args:
            key: The transcript. The entries of its proper prefixes are used.
            tokens: The transcript's tokens. The last one is never restored, because decoding needs its logits.
            kv_cache: The destination, with room for `tokens`.

        Returns:
            The number of leading tokens that were restored.
        """
        restored_count = 0
        for segment_count in range(1, len(key.segments)):
            prefix_key = PrefixKey(key.adapter, key.segments[:segment_count])
            entry = self._entries.get(prefix_key)
            if entry is None or entry.start > restored_count:  # an eviction can leave a gap before the entry
                continue
            self._entries.move_to_end(prefix_key)
            # The tokens that a model generated for a call can differ from the tokenization of the call's text.
            match_count = _count_common_prefix(tokens[entry.start : -1], entry.tokens)
            end = entry.start + match_count
            kv_cache[:, :, :, entry.start : end] = entry.kv_cache[:, :, :, :match_count]
            restored_count = max(restored_count, end)
        return restored_count

    def store_range(self, key: PrefixKey, tokens: list[int], kv_cache: torch.Tensor, start: int, end: int) -> None:
        """Store a copy of positions `start` to `end` of `tokens` and `kv_cache` under `key`, and evict to fit."""
        if replaced_entry := self._entries.pop(key, None):
            self._byte_count -= replaced_entry.kv_cache.nbytes
        entry = _CacheEntry(start, tokens[start:end], kv_cache[:, :, :, start:end].clone())
        self._entries[key] = entry
        self._byte_count += entry.kv_cache.nbytes
        while self._byte_count > MAX_CACHE_BYTES:
            _, evicted_entry = self._entries.popitem(last=False)
            self._byte_count -= evicted_entry.kv_cache.nbytes


def _count_common_prefix(first_tokens: list[int], second_tokens: list[int]) -> int:
    for index, (first, second) in enumerate(zip(first_tokens, second_tokens, strict=False)):
        if first != second:
            return index
    return min(len(first_tokens), len(second_tokens))
