"""Computes gradient updates in a second process. Run as a script, this module is that process.

A thread would not do: an update is many short calls, and each would wait for Python's global lock.
"""

import warnings
from collections import deque
from typing import Any

import numpy as np

from marl.callbacks import Callback, UpdateEvent
from marl.core.backends import load_backend, worker_variables
from marl.core.batches import SparseForm, pack
from marl.core.interfaces import Placement
from marl.errors import MarlError
from marl.learners.inline import Inline
from marl.learners.messages import TYPES, Message, Open, Train, Trained, UpdateSettings
from marl.registry import Parts
from marl.system.secrets import revealed
from marl.system.worker import Worker, serve


def spawn(settings: UpdateSettings, backend: str, timeout: float) -> Worker:
    """Start the second process that computes gradient updates, and return a handle to it.

    This does not wait for the process to load `backend` (PyTorch or TensorFlow). Its first reply
    says that it is ready. `timeout` is the number of seconds for which it may be unresponsive.
    """
    job = "makes the updates"
    worker = Worker(__name__, lambda _: job, TYPES, worker_variables(backend), timeout)
    worker.send(Open(backend, revealed(settings.model_dump(mode="json"))))
    return worker


class Remote:
    """A client that sends gradient updates to a second process, and receives their results.

    That process imports the user's code afresh, and may find it missing or changed. To detect this,
    pass the constructor a `witness`: an object that computes the same updates in this process. Both
    compute the first updates, and if they disagree, the witness takes over for the rest of the run.
    """

    def __init__(
        self, worker: Worker, form: SparseForm, callback: Callback, witness: Inline | None = None
    ) -> None:
        self._form = form
        self._worker, self._callback, self._witness = worker, callback, witness
        self._is_on_trial, self._answers = witness is not None, deque[Any]()

    def send(self, message: Message) -> None:
        if self._is_on_trial or not self._witness:
            self._worker.send(_packed(message, self._form))
        if self._witness:
            self._answers.append(self._witness.answer(message))
        if self._is_on_trial:
            self._compare(message, self._answers[-1])

    def work(self) -> None:
        """Do nothing, since the second process starts each update as soon as it arrives."""

    def receive(self) -> Any:
        if self._answers:
            return self._answers.popleft()
        answer = self._worker.receive()
        if isinstance(answer, Trained):
            for event in answer.events:
                self._callback.on_update_end(UpdateEvent(**event))
        return answer

    def _compare(self, message: Message, local: Any) -> None:
        try:
            remote = self._worker.receive()
            if isinstance(message, Train):
                if not _agree(local, remote):
                    raise MarlError("your code gives other results when it is imported afresh")
                self._witness, self._is_on_trial = None, False
        except MarlError as error:
            warn_of_no_overlap(str(error))
            self._worker.close()
            self._is_on_trial = False


def warn_of_no_overlap(reason: str) -> None:
    warnings.warn(
        f"updates are made inline, which is slower and gives the same result, since a second "
        f"process cannot make them: {reason}. overlap=false silences this",
        stacklevel=1,
    )


def _packed(message: Message, form: SparseForm) -> Message:
    """Return `message` with each training batch flattened into arrays, to send to another process.

    `form` converts sparse observations to the backend's format. Packing is done by the sender,
    since the process that computes the updates is the busier of the two.
    """
    if not isinstance(message, Train):
        return message
    return Train([job._replace(batch=pack(job.batch, form)) for job in message.jobs])


def _agree(local: Trained, remote: Trained) -> bool:
    pairs = zip(local.errors, remote.errors, strict=True)
    losses = [[list(e["metrics"].values())[:2] for e in side.events] for side in (local, remote)]
    return losses[0] == losses[1] and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


class _Server:
    def __call__(self, message: Any) -> Any:
        if not isinstance(message, Open):
            return self._inline.answer(message)
        settings = UpdateSettings.model_validate(message.settings)
        backend = load_backend(message.backend, Placement(device="cpu", threads=1))
        self._inline: Inline = Inline(settings, Parts(), backend, Callback())
        return None


if __name__ == "__main__":
    serve(lambda _: _Server(), TYPES)
