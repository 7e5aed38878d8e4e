"""Two small ways to use threads: several calls at once, and one call again and again."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

TICK = 0.05  # seconds between looks at something that sends no signal


def in_parallel(
    action: Callable[[T], U], items: Sequence[T], on_error: Callable[[], None] = lambda: None
) -> list[U]:
    """Call `action` on all items at once. When one raises, call `on_error`, wait for the rest, and raise that."""
    if len(items) < 2:
        return [action(item) for item in items]
    with ThreadPoolExecutor(len(items), "parallel") as threads:
        futures = [threads.submit(action, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            if error := future.exception():
                on_error()
                raise error
        return [future.result() for future in futures]


@contextmanager
def repeating(action: Callable[[], None], on_error: Callable[[Exception], None]) -> Iterator[None]:
    """Call `action` every tick in a thread of its own, until the block ends. An error does not end the calls."""
    ended = threading.Event()

    def repeat() -> None:
        pause = TICK
        while not ended.wait(pause):
            try:
                action()
                pause = TICK
            except Exception as error:  # noqa: BLE001
                on_error(error)
                pause = min(60.0, 4 * pause)

    thread = threading.Thread(target=repeat, name=action.__qualname__, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
