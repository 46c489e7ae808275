"""Chooses the device, and runs data-parallel training on tf.distribute.

It uses `MirroredStrategy` for several devices on one machine, and `MultiWorkerMirroredStrategy` for
several machines.
"""

import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.python.eager import context as eager

from marl.core.batches import Batch
from marl.core.interfaces import Placement
from marl.errors import MarlError, WorkerLostError
from marl.process import TF_DECIDES, TF_ONEDNN, TF_THREADS, Setting, applied, owns_process


class Cluster:
    """This process's device, and its link to the other processes that train with it, if any."""

    def __init__(self, placement: Placement) -> None:
        if placement.threads is not None and owns_process():
            with suppress(RuntimeError):  # fixed for good once TensorFlow has started
                within_ops = int(os.environ.get(TF_THREADS, placement.threads))
                tf.config.threading.set_intra_op_parallelism_threads(within_ops)
                tf.config.threading.set_inter_op_parallelism_threads(placement.threads)
        self.rank, self.size = 0, 1
        self._timeout = placement.timeout
        kind = _choose_device(placement)
        self.is_on_cpu = kind == "CPU"
        is_alone = placement.replicas == 1 and not placement.distributed
        self.fixes_shapes = placement.captures and is_alone and not self.is_on_cpu
        self._settings = _settings(kind)
        if placement.distributed:
            self._strategy = self._join_workers(kind, placement.replicas)
            self.rank, self.size = _place_in_cluster(self._strategy.cluster_resolver)
        elif placement.replicas > 1:
            self._strategy = tf.distribute.MirroredStrategy(_devices(kind, placement.replicas))
        else:
            self._strategy = tf.distribute.OneDeviceStrategy(f"/{kind}:0")
        self._device = self._strategy.extended.worker_devices[0]
        self.devices = len(self._strategy.extended.worker_devices)
        self._sum = tf.function(self._sum_over_workers, autograph=False)

    def _join_workers(self, kind: str, replicas: int) -> Any:
        if kind == "GPU":  # the strategy takes every GPU that it can see
            gpus = tf.config.get_visible_devices("GPU")
            tf.config.set_visible_devices(gpus[:replicas], "GPU")
        elif replicas > 1:
            raise MarlError("under TF_CONFIG a CPU worker is one replica: add workers instead")
        else:
            tf.config.set_visible_devices([], "GPU")
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=self._timeout)
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        except tf.errors.OpError as error:
            raise WorkerLostError(self._timeout, error) from error

    def scope(self) -> AbstractContextManager[Any]:
        """A context in which each new variable is mirrored on every device that trains."""
        return self._strategy.scope()

    def copies(self, *variables: tf.Variable) -> Iterator[tuple[tf.Variable, ...]]:
        """Yield one tuple for each local device, holding that device's copies of `variables`.

        In data-parallel training each device has its own copy of a variable, so a caller that
        assigns to the variable must assign to every copy.
        """
        return zip(*map(self._strategy.experimental_local_results, variables), strict=True)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """A context that applies this run's device and TensorFlow settings, then restores the old.

        On a GPU, the settings are full float32 precision and deterministic convolutions. All of the
        backend's computation runs inside this context.
        """
        try:
            with applied(*self._settings), tf.device(self._device):
                yield
        except tf.errors.OpError as error:
            if self.size == 1:
                raise
            raise WorkerLostError(self._timeout, error) from error

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """A context that seeds TensorFlow's and Keras's global generators, and then restores them.

        `tf.random.set_seed` cannot restore them, and it drops all cached kernels, which makes an
        eager update four times as slow.
        """
        state, op_seeds = vars(eager.context()), random.Random(seed)
        settings = [Setting.entry(state, "_seed", seed), Setting.entry(state, "_rng", op_seeds)]
        if keras := sys.modules.get("keras.src.backend.common.global_state"):
            state = vars(keras.GLOBAL_STATE_TRACKER)
            settings.append(Setting.entry(state, "global_random_seed", None))  # Keras asks `random`
            generator = state.pop("global_seed_generator", None)  # one is made when it is needed
        unused = op_seeds.getstate()
        with applied(*settings):
            try:
                yield
            finally:
                if keras:
                    state["global_seed_generator"] = generator
                if op_seeds.getstate() != unused:  # or the same seed would carry on in its kernel
                    tf.random.set_seed(seed)

    def all_reduce(
        self, function: Callable[[Batch], tuple[list[Tensor], Tensor]], shards: Sequence[Batch]
    ) -> tuple[list[Tensor], Tensor]:
        """Run `function` on each of this process's devices, and combine what it returns.

        `shards` has one piece of the batch for each device. `function` returns a list of tensors,
        such as gradients, which are summed over all devices of all processes. It also returns one
        tensor with an entry per example, such as TD errors, which is concatenated over this
        process's devices.
        """
        if self.devices == self.size == 1:
            return function(shards[0])

        def replica(shard: Batch) -> tuple[list[Tensor], Tensor]:
            parts, rows = function(shard)
            flat = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)  # one collective
            total = tf.distribute.get_replica_context().all_reduce("SUM", flat)
            sums = tf.split(total, [part.shape.num_elements() for part in parts])
            return [tf.reshape(s, part.shape) for s, part in zip(sums, parts, strict=True)], rows

        spread = self._strategy.experimental_distribute_values_from_function(
            lambda context: shards[context.replica_id_in_sync_group % self.devices]
        )
        results = self._strategy.experimental_local_results(self._strategy.run(replica, (spread,)))
        return results[0][0], tf.concat([rows for _, rows in results], 0)

    def sum(self, values: np.ndarray) -> np.ndarray:
        if self.size == 1:
            return values
        with self.on_device():
            total: np.ndarray = self._sum(tf.constant(values, tf.float64)).numpy()
        return total.astype(values.dtype)

    def _sum_over_workers(self, values: Tensor) -> Tensor:
        on_each_device = self._strategy.run(tf.identity, (values,))
        return self._strategy.reduce("SUM", on_each_device, axis=None) / self.devices

    def close(self) -> None:
        """Do nothing, since TensorFlow leaves its cluster when the process ends."""


def worker_variables() -> dict[str, str]:
    """The environment variables that make a worker process compute exactly as this one does.

    They pass on whether this process uses the oneDNN library, and its number of threads. Both
    affect floating-point rounding, and neither can be changed once TensorFlow has started.
    """
    return {
        TF_ONEDNN: os.environ.get(TF_ONEDNN, TF_DECIDES),
        TF_THREADS: str(tf.config.threading.get_intra_op_parallelism_threads()),
    }


def _place_in_cluster(resolver: Any) -> tuple[int, int]:
    """This process's rank, and the number of processes, from TensorFlow's cluster `resolver`.

    If TF_CONFIG names a "chief" task, that task has rank 0, and the "worker" tasks follow.
    """
    jobs = resolver.cluster_spec().as_dict()
    chiefs = len(jobs.get("chief", ()))
    rank = resolver.task_id + (chiefs if resolver.task_type == "worker" else 0)
    return rank, chiefs + len(jobs.get("worker", ()))


def _choose_device(placement: Placement) -> str:
    if placement.device == "cpu" and owns_process():
        _hide_gpus()
    gpus = tf.config.get_visible_devices("GPU")
    for gpu in gpus:  # or starting TensorFlow takes all of its memory, even to use the CPU
        with suppress(RuntimeError, ValueError):  # it has started, or the caller has set a limit
            tf.config.experimental.set_memory_growth(gpu, True)
    if placement.device == "cpu":
        return "CPU"
    # Trying a GPU starts TensorFlow, and a cluster must be joined before that.
    if gpus and not placement.distributed and (fault := _gpu_fault()):
        if placement.device != "auto":
            raise MarlError(f"TensorFlow cannot use the GPU ({fault}); try device=cpu")
        warnings.warn(f"using the CPU, since TensorFlow cannot use the GPU ({fault})", stacklevel=1)
        _hide_gpus()  # if it could not even start, it can without them
        gpus = []
    if placement.device == "auto" and not gpus:
        return "CPU"
    if placement.replicas > len(gpus):
        raise MarlError(
            f"this needs {placement.replicas} GPU(s) and TensorFlow sees {len(gpus)}; "
            "try device=cpu"
        )
    return "GPU"


def _gpu_fault() -> str | None:
    """Try a small computation on the GPU. Returns the error's first line, or None if it works.

    The trial is needed since TensorFlow lists a GPU even if its driver is too old, or if the
    installed TensorFlow was not compiled for it.
    """
    try:
        with tf.device("/GPU:0"):
            tf.exp([0.0]).numpy()
    except (RuntimeError, tf.errors.OpError) as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return None


def _hide_gpus() -> None:
    with suppress(RuntimeError):  # fixed for good once TensorFlow has started
        tf.config.set_visible_devices([], "GPU")


def _settings(kind: str) -> list[Setting]:
    if kind == "CPU":
        return []
    config = tf.config.experimental
    if owns_process():  # it has no public way to be turned off again
        config.enable_op_determinism()
    return [
        # cuDNN's fastest convolutions add in an order that changes from run to run.
        Setting.variable("TF_CUDNN_DETERMINISTIC", "1"),
        # TF32 keeps 10 bits of a float32, which would break parity with the CPU.
        Setting(
            config.tensor_float_32_execution_enabled, config.enable_tensor_float_32_execution, False
        ),
    ]


def _devices(kind: str, count: int) -> list[str]:
    if kind == "CPU":
        with suppress(RuntimeError):  # fixed for good once TensorFlow has started
            cpu = tf.config.list_physical_devices("CPU")[0]
            logical = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(cpu, logical)
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if len(devices) < count:
        raise MarlError(
            f"replicas={count} needs a new process: TensorFlow has already started in this one "
            f"with {len(devices)} {kind} device(s)"
        )
    return devices[:count]
