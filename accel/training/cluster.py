"""Tasks on a Dask cluster, for a search or a fit. Each worker uses a device of its own."""

import concurrent.futures
import io
import logging
import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from accel.backends.choice import fastest_devices, select_device
from accel.backends.device import Device
from accel.backends.host import host_cores
from accel.errors import AccelError, BackendError, require, setting
from accel.models.model import Model
from accel.validation import check_int

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
"""How long to wait on a cluster that has no worker."""
POLL_SECONDS = 0.1
_PURPOSE = "working on several devices"

_worker_lock = threading.Lock()


def _dask() -> Any:
    return require("distributed", "cluster", _PURPOSE)


@dataclass(frozen=True)
class Placement:
    """Which device a worker takes: its best of `backend`, or worker n the nth of `indices`."""

    backend: str | None = None
    indices: tuple[int | None, ...] = (None,)

    def device(self, dask_worker: Any) -> Device:
        """On the worker."""
        number = dask_worker.name if isinstance(dask_worker.name, int) else 0
        return select_device(self.backend, self.indices[number % len(self.indices)])


def _pickled(value: object) -> bytes:
    """A model goes as it is, since its file would turn a user's layers into their graphs."""

    class Pickler(require("cloudpickle", "cluster", _PURPOSE).Pickler):  # type: ignore[misc]
        def reducer_override(self, one: object) -> Any:
            if isinstance(one, Model):
                return object.__new__, (type(one),), one._without_device()
            return super().reducer_override(one)

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def _run_task(placement: Placement, common: Any, call: bytes) -> bytes:
    """On a worker."""
    worker = _dask().get_worker()
    if worker.nanny:  # which sets OMP_NUM_THREADS to 1, expecting a task on each of the threads
        os.environ.setdefault("ACCEL_THREADS", str(min(worker.state.nthreads, host_cores())))
    with _worker_lock:  # one task fills a device, however many threads the worker has
        function, own = pickle.loads(call)
        return _pickled(function(placement.device(worker), common.value, own))


def worker_memory() -> dict[str, Any]:
    """On a worker: what a task leaves for the next, until their `Tasks` are closed."""
    return vars(_dask().get_worker()).setdefault("accel_memory", {})


def _forget(dask_worker: Any) -> None:
    dask_worker.accel_memory = {}


def report(topic: str, message: Any) -> None:
    """On a worker: tell a topic's subscriber, or end the task if it is no longer wanted.

    Dask cannot stop a task that is running.
    """
    worker = _dask().get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        raise concurrent.futures.CancelledError
    worker.log_event(topic, message)


@dataclass(frozen=True)
class _Common:
    """Dask would look inside a tuple or a list."""

    value: Any


@dataclass(eq=False)
class Task:
    """A call on a worker, with all that it takes to send it again."""

    common: Any
    call: bytes
    rank: int
    future: Any = None


class Tasks:
    """Calls on a cluster's workers, begun in order. A lost worker's calls run again elsewhere."""

    def __init__(self, cluster: "Cluster") -> None:
        self._client, self._placement = cluster.client, cluster.placement
        self._sent: dict[int, tuple[Any, Any]] = {}
        self._pending: set[Task] = set()
        self._topics: list[str] = []
        self._count, self._staffed = 0, time.monotonic()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, _dask().KilledWorker) as error:
            raise BackendError(f"the cluster failed: {error}") from error

    def workers(self) -> int:
        """How many there are now. It is an error if there have been none for long."""
        with self._failures():
            workers = len(self._client.nthreads())
        if workers:
            self._staffed = time.monotonic()
        elif time.monotonic() - self._staffed > WORKER_SECONDS:
            raise BackendError(f"the cluster has had no worker for {WORKER_SECONDS} s")
        return workers

    def subscribe(self, topic: str, listen: Callable[[Any], None]) -> None:
        """Have another thread call `listen` with the time and the message of each `report`."""
        self._topics.append(topic)
        self._client.subscribe_topic(topic, listen)

    def _send(self, task: Task) -> None:
        _, common = self._sent.get(id(task.common), (None, None))
        with self._failures(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if common is None or common.status != "finished":
                options = {"broadcast": True, "hash": False, "timeout": WORKER_SECONDS}
                (common,) = self._client.scatter([_Common(task.common)], **options)
                self._sent[id(task.common)] = task.common, common
            arguments = self._placement, common, task.call
            task.future = self._client.submit(
                _run_task, *arguments, pure=False, priority=-task.rank
            )

    def submit(self, function: Callable[[Device, Any, Any], Any], common: Any, own: Any) -> Task:
        """Start `function(device, common, own)`. Each worker gets one `common` only once."""
        task, self._count = Task(common, _pickled((function, own)), self._count), self._count + 1
        self._send(task)
        self._pending.add(task)
        return task

    def result(self, task: Task) -> Any:
        """What the function gave, or None if it does not end within a moment."""
        future = task.future
        with self._failures():
            try:
                result = future.result(timeout=CONNECT_SECONDS if future.done() else POLL_SECONDS)
            except TimeoutError:
                return None
            except concurrent.futures.CancelledError:
                if self._client.status != "running":
                    raise BackendError("the connection to the scheduler was lost") from None
                self._send(task)  # every worker that held its common part has gone
                return None
        self._pending.remove(task)
        return pickle.loads(result)

    def close(self) -> None:
        """Cancel the tasks whose results have not been taken."""
        if self._client.status != "running":
            return
        with suppress(OSError, concurrent.futures.CancelledError):
            for topic in self._topics:
                self._client.unsubscribe_topic(topic)
            self._client.cancel([task.future for task in self._pending])
            self._client.run(_forget, on_error="ignore")


class Cluster:
    """The workers of a Dask client.

    A Dask cluster runs any code that is sent to it, so it belongs on a trusted network.
    """

    def __init__(self, client: Any, placement: Placement | None = None) -> None:
        self.client, self.placement = client, placement or Placement()
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
            # As tasks, so that a worker goes on answering while it tests its drivers.
            asking = [
                client.submit(
                    _worker_device,
                    self.placement,
                    workers=[address],
                    allow_other_workers=True,
                    pure=False,
                )
                for address in client.nthreads()
            ]
            devices = client.gather(asking)
        except TimeoutError:
            raise BackendError(
                "the cluster has no workers; start some with `dask worker`"
            ) from None
        except AccelError:
            raise
        except (ImportError, RuntimeError, OSError) as error:
            raise BackendError(
                "the cluster cannot run accel; "
                f"install this version on the scheduler and every worker ({error})"
            ) from error
        self.backend = "+".join(sorted({backend for backend, _ in devices}))
        self.name = f"{len(devices)} worker(s): {', '.join(sorted({name for _, name in devices}))}"

    @property
    def workers(self) -> int:
        """At least one, since a lost worker may be on its way back."""
        return max(Tasks(self).workers(), 1)

    def __str__(self) -> str:
        return f"{self.backend} ({self.name})"


def host_device(place: Device | Cluster) -> Device:
    """For the work that stays here: a device like the workers', if this machine has one."""
    try:
        return select_device(place.backend) if isinstance(place, Cluster) else place
    except AccelError:
        return select_device("auto")


def _worker_device(placement: Placement) -> tuple[str, str]:
    device = placement.device(_dask().get_worker())
    return device.backend, device.name


@contextmanager
def connect(
    address: str, backend: str | None = None, index: int | None = None
) -> Iterator[Cluster]:
    """The cluster whose scheduler is at `address`."""
    try:
        client = _dask().Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except AccelError:
        raise
    except (OSError, ValueError) as error:
        raise BackendError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler` ({error})"
        ) from error
    with client:
        yield Cluster(client, Placement(backend, (index,)))


def _ignore_interrupt() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def local_cluster(backend: str, indices: Sequence[int]) -> Iterator[Cluster]:
    """A worker process for each of these devices of this machine.

    It listens on loopback only, with keys made for the occasion, so no other user can send it work.
    """
    require("cryptography", "cluster", _PURPOSE)
    options = {"host": "127.0.0.1", "security": True, "memory_limit": 0}
    options |= {"silence_logs": logging.ERROR, "scheduler_kwargs": {"dashboard": False}}
    # Dask serves HTTP even with no dashboard, by default on 8787, which other clusters want.
    options |= {"dashboard_address": "127.0.0.1:0"}
    with (
        _dask().LocalCluster(n_workers=len(indices), threads_per_worker=1, **options) as workers,
        _dask().Client(workers, set_as_default=False) as client,
    ):
        client.run(_ignore_interrupt)  # Ctrl-C is for this process, which then closes them
        yield Cluster(client, Placement(backend, tuple(indices)))


def workplace(
    backend: str | Device | Cluster | None, device: int | str | None, scheduler: str | None
) -> AbstractContextManager[Device | Cluster]:
    """The device or the cluster that the keywords of these names ask for."""
    if isinstance(backend, Device | Cluster):
        if device is not None or scheduler:
            name = setting("scheduler" if scheduler else "device")
            raise AccelError(f"with {name}, give {setting('backend')} as a name")
        return nullcontext(backend)
    if device != "all":
        index = None if device is None else check_int(setting("device"), device, 0)
        if scheduler:
            return connect(scheduler, backend, index)
        return nullcontext(select_device(backend, index))
    if scheduler:
        raise AccelError(
            f"with {setting('scheduler')}, start a worker for each GPU "
            f"in place of {setting('device', 'all')}"
        )
    found = fastest_devices(backend)
    if len(found) == 1:
        return nullcontext(select_device(found[0].backend, found[0].index))
    return local_cluster(found[0].backend, [one.index or 0 for one in found])
