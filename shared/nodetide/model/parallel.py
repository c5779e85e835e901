"""Runs independent calls in parallel."""

from collections.abc import Callable, Iterable
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def parallel_map(read: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """`[read(item) for item in items]`, on at most `workers` threads that end before it returns.

    Raises the error of the earliest item that failed; items not yet started are then dropped.
    """
    wanted = list(items)
    if min(workers, len(wanted)) <= 1:
        return [read(item) for item in wanted]
    left = enumerate(wanted)
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        for at, item in left:
            try:
                results[at] = read(item)
            except BaseException as error:
                errors[at] = error
            if errors:
                return

    # Not a ThreadPoolExecutor: Ctrl-C would have to wait for every call to time out.
    threads = [Thread(target=work, daemon=True) for _ in wanted[:workers]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[at] for at in range(len(wanted))]
