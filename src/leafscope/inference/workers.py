"""Thread pools that distribute photos over the CPU cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, islice
from typing import Generic, TypeVar

from leafscope.inference.session import count_usable_cores

MAX_WORKERS = 8  # bounds memory use on machines with many cores

Resources = TypeVar("Resources")
Item = TypeVar("Item")
Result = TypeVar("Result")


def count_workers() -> int:
    """Return the number of photos to process in parallel."""
    return min(count_usable_cores(), MAX_WORKERS)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in input order, using one thread per core by default.

    At most two items per thread are pending, which bounds memory use and the delay after Ctrl-C.
    """
    thread_count = thread_count or count_usable_cores()
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= 2 * thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class WorkerPool(Generic[Resources]):
    """Runs tasks with shared resources, such as ONNX sessions, at a suitable thread count.

    Args:
        factory: Creates the resources for a number of intra-op threads. It is called on first use
            of that number, and the result is cached.
    """

    def __init__(self, factory: Callable[[int], Resources]) -> None:
        self._get_resources = cache(factory)
        self._active_tasks: set[object] = set()

    def get_single_threaded(self) -> Resources:
        """Return the single-threaded resources, for callers that parallelise by themselves."""
        return self._get_resources(1)

    def run_task(self, task: Callable[[Resources], Result]) -> Result:
        """Run `task` on all cores, or on one core if another thread is running a task."""
        self._active_tasks.add(token := object())
        try:
            return task(self._get_resources(1 if len(self._active_tasks) > 1 else count_workers()))
        finally:
            self._active_tasks.discard(token)

    def map_items(
        self, items: Iterable[Item], function: Callable[[Item, Resources], Result]
    ) -> Iterator[Result]:
        """Yield `function(item, resources)` in input order.

        Fewer than two items per worker run one at a time on all cores; more run on one core each.
        """
        items, worker_count = iter(items), count_workers()
        first_items = list(islice(items, 2 * worker_count))
        if len(first_items) < 2 * worker_count:
            yield from (self.run_task(partial(function, item)) for item in first_items)
            return
        resources, items = self.get_single_threaded(), chain(first_items, items)
        yield from map_in_threads(lambda item: function(item, resources), items, worker_count)
