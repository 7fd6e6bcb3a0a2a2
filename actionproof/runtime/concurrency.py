"""Concurrent iteration on daemon threads. Unlike the threads of an executor, these never delay process exit."""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T], concurrency: int) -> Iterator[R]:
    """Apply `function` to each item, on one thread per call.

    Args:
        function: The function to call. An exception from it is raised to the consumer.
        items: Its arguments, which are consumed lazily.
        concurrency: The maximum number of calls in progress.

    Returns:
        The results, in order of completion.
    """
    return merge_iterators((map(function, [item]) for item in items), concurrency)


def merge_iterators[T](iterables: Iterable[Iterable[T]], concurrency: int) -> Iterator[T]:
    """Consume each iterable on its own thread.

    Args:
        iterables: The sources, which are started lazily. An exception from one is raised to the consumer.
        concurrency: The maximum number of sources in progress.

    Yields:
        The values of all sources, in order of arrival.
    """
    # An event is a value in a 1-tuple, a source's exception, or None for the end of a source.
    events: SimpleQueue[tuple[T] | BaseException | None] = SimpleQueue()

    def consume_source(source: Iterable[T]) -> None:
        try:
            for value in source:
                events.put((value,))
        except BaseException as error:
            events.put(error)
        else:
            events.put(None)

    def yield_until_source_ends() -> Iterator[T]:
        while isinstance(event := events.get(), tuple):
            yield event[0]
        if event is not None:
            raise event

    running_count = 0
    for source in iterables:
        threading.Thread(target=consume_source, args=(source,), daemon=True).start()
        running_count += 1
        if running_count == concurrency:
            yield from yield_until_source_ends()
            running_count -= 1
    for _ in range(running_count):
        yield from yield_until_source_ends()
