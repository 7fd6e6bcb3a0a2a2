"""Concurrent maps and merges on daemon threads."""

import itertools
import threading

import pytest

from actionproof.runtime.concurrency import map_concurrently, merge_iterators


def test_map_concurrently_runs_calls_in_parallel():
    barrier = threading.Barrier(4, timeout=60)
    assert sorted(map_concurrently(lambda _: barrier.wait(), range(8), 4)) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_map_concurrently_starts_no_more_calls_than_concurrency():
    items = itertools.count()
    next(map_concurrently(str, items, 3))
    assert next(items) == 3


def test_map_concurrently_propagates_exceptions():
    with pytest.raises(ZeroDivisionError):
        list(map_concurrently(lambda divisor: 1 / divisor, [1, 0, 2], 2))


def test_merge_iterators_keeps_the_order_within_each_source():
    values = list(merge_iterators([range(50), [None], range(50, 100)], 2))
    values.remove(None)
    assert [value for value in values if value < 50] == list(range(50))
    assert [value for value in values if value >= 50] == list(range(50, 100))
