"""Talks to Ray on the daemon's behalf, in a process that ends when its standard input closes.

Ray installs signal handlers, prints, and ends its process when the head is lost. In a separate process that
harms nothing.
"""

import os
import threading
from multiprocessing.connection import Connection
from typing import Any


class RemoteWorker:
    """Runs as the Ray actor, and passes each request to a `Worker`.

    Ray sends this class by value, so a worker on which ratchet is not installed can still report that.
    """

    _worker: Any = None

    def call(self, request: bytes) -> bytes:
        if self._worker is None:
            import ray

            from ratchet.evaluation.remote.worker import Worker

            self._worker = Worker(ray.get_runtime_context().get_temp_dir())
        return bytes(self._worker.answer(request))


class Driver:
    """Makes the calls to Ray that the daemon asks for by method name."""

    def __init__(self) -> None:
        import ray

        self._ray = ray
        self._actor_class = ray.remote(RemoteWorker)
        self._actors: dict[int, Any] = {}

    def connect(self, address: str) -> None:
        self._ray.init(address, log_to_driver=False)

    def nodes(self) -> list[tuple[str, str, float, int]]:
        """Return the id, host name, CPUs and GPUs of each live node."""
        alive = ((node, node["Resources"]) for node in self._ray.nodes() if node["Alive"])
        return [
            (node["NodeID"], node["NodeManagerHostname"], has.get("CPU", 0), int(has.get("GPU", 0)))
            for node, has in alive
        ]

    def start_actor(self, actor: int, node: str, cpus: float, gpus: float) -> None:
        """Start an actor on a node. Ray never restarts it or retries its calls."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._actors[actor] = self._actor_class.options(
            num_cpus=cpus,
            num_gpus=gpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            max_concurrency=4,  # an evaluation is cancelled by a second call
            max_restarts=0,
            max_task_retries=0,
        ).remote()

    def call(self, actor: int, request: bytes) -> bytes:
        return bytes(self._ray.get(self._actors[actor].call.remote(request)))

    def kill_actor(self, actor: int) -> None:
        self._ray.kill(self._actors.pop(actor))


def _serve(daemon: Connection) -> None:
    """Answer each of the daemon's requests in a thread of its own, until the connection closes."""
    driver, sending = Driver(), threading.Lock()

    def answer(request_id: int, method: str, arguments: tuple[Any, ...]) -> None:
        value = failure = None
        try:
            value = getattr(driver, method)(*arguments)
        except Exception as error:  # noqa: BLE001  (the daemon waits for an answer, whatever it is)
            cause = getattr(error, "cause", None) or error
            failure = (isinstance(cause, ImportError), str(cause) or type(cause).__name__)
        with sending:
            daemon.send((request_id, value, failure))

    while True:
        threading.Thread(target=answer, args=daemon.recv(), daemon=True).start()


if __name__ == "__main__":
    try:
        _serve(Connection(os.dup(0)))
    except (EOFError, ConnectionError):
        os._exit(0)  # Ray ends the actors of a driver that is gone
