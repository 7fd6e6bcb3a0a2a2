"""A persistent cache of expensive results, such as a model's answers, and a concurrent map over it.

Each result is appended as soon as it is computed, so a kill loses only the calls in progress.
"""

import hashlib
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from actionproof.runtime.concurrency import map_concurrently
from actionproof.runtime.jsonl_log import JsonlLog

FORMAT = 1


def make_cache_key(*parts: str | None) -> str:
    """Hash everything that determines a result. Stored caches depend on this exact encoding."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class ResultCache[R]:
    """Results by key, in a JSON Lines file. A line that cannot be decoded is a cache miss.

    Args:
        path: The file, or None for a cache that stores nothing.
        encode: Converts a result to the JSON fields of its line, or to None if it must not be stored.
        decode: Converts those fields back to a result.

    Attributes:
        stored_results: What the file held when the cache was opened.
    """

    def __init__(
        self,
        path: Path | None,
        encode: Callable[[R], Mapping[str, object] | None],
        decode: Callable[[dict[str, Any]], R],
    ) -> None:
        self.stored_results: dict[str, R] = {}
        self._encode = encode
        self._log = JsonlLog(path) if path else None
        for line in self._log.read_lines() if self._log else ():
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                entry = json.loads(line.content)
                if entry["format"] == FORMAT:
                    self.stored_results[entry["key"]] = decode(entry)

    def store_results(self, results: Mapping[str, R]) -> None:
        """Append `results`, which maps keys to results, to the file. Thread-safe.

        Raises:
            InputError: If the file cannot be written.
        """
        if self._log is None:
            return
        with self._log:
            for key, result in results.items():
                if (fields := self._encode(result)) is not None:
                    self._log.append(json.dumps({"format": FORMAT, "key": key, **fields}).encode())


def map_cached[T, R](
    compute_batch: Callable[[list[T]], Sequence[R]],
    items: Sequence[T],
    cache: ResultCache[R],
    keys: Sequence[str] | None,
    *,
    batch_size: int = 1,
    concurrency: int = 1,
    get_length: Callable[[T], int] | None = None,
    on_results: Callable[[list[R], bool], None] = lambda results, is_cached: None,
) -> list[R]:
    """Return one result for each item, in order, and compute only those that `cache` lacks.

    Args:
        compute_batch: Returns one result for each item of a batch.
        items: The inputs.
        cache: Supplies stored results, and stores new ones.
        keys: The cache key of each item, or None to bypass the cache.
        batch_size: The maximum number of items in one call of `compute_batch`.
        concurrency: The maximum number of calls in progress. With 1, they run on the calling thread.
        get_length: If given, items are batched in order of this length, which minimizes padding.
        on_results: Called on the calling thread, first with the cached results and True, then with each computed batch
            and False. An exception from it stops the map.
    """
    stored_results = cache.stored_results
    results = {index: stored_results[key] for index, key in enumerate(keys or ()) if key in stored_results}
    on_results(list(results.values()), True)

    missing_indices = [index for index in range(len(items)) if index not in results]
    if get_length:
        missing_indices.sort(key=lambda index: get_length(items[index]))

    def compute_and_store(indices: tuple[int, ...]) -> dict[int, R]:
        computed = dict(zip(indices, compute_batch([items[index] for index in indices]), strict=True))
        if keys:
            cache.store_results({keys[index]: result for index, result in computed.items()})
        return computed

    batches = itertools.batched(missing_indices, batch_size)
    if concurrency > 1:
        computed_batches = map_concurrently(compute_and_store, batches, concurrency)
    else:
        computed_batches = map(compute_and_store, batches)
    for computed in computed_batches:
        results |= computed
        on_results(list(computed.values()), False)
    return [results[index] for index in range(len(items))]
