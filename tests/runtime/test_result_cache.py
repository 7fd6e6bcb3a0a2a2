"""`ResultCache` and `map_cached`."""

import pytest

from actionproof.runtime.result_cache import ResultCache, map_cached


def open_cache(path):
    """A cache of strings that does not store the result "LOST"."""
    return ResultCache(path, lambda text: None if text == "LOST" else {"text": text}, lambda fields: fields["text"])


@pytest.mark.parametrize("concurrency", [1, 3])
def test_map_cached_computes_only_missing_results_and_keeps_order(tmp_path, concurrency):
    computed_items = []

    def convert_batch(batch):
        computed_items.extend(batch)
        return [item.upper() for item in batch]

    def convert_items(items):
        cache = open_cache(tmp_path / "cache.jsonl")
        return map_cached(convert_batch, items, cache, items, batch_size=2, concurrency=concurrency, get_length=len)

    assert convert_items(["ccc", "lost", "a"]) == ["CCC", "LOST", "A"]
    computed_items.clear()
    assert convert_items(["a", "lost", "bb", "ccc"]) == ["A", "LOST", "BB", "CCC"]
    assert computed_items == ["bb", "lost"]


def test_result_cache_skips_lines_that_it_cannot_decode(tmp_path):
    lines = ['{"format": 1, "key": "trunc', '{"format": 1, "key": "a", "text": "A"}', "[]", '{"format": 1, "key": "b"}']
    (tmp_path / "cache.jsonl").write_text("\n".join(lines))
    assert open_cache(tmp_path / "cache.jsonl").stored_results == {"a": "A"}
