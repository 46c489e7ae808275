"""The Trainer, which starts or resumes a run, trains it in one or more calls, and closes it."""

import math
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from marl.callbacks import Callback, Dispatcher, RunEndEvent, RunStartEvent
from marl.config.layers import with_parts
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.envs.adapters.lookup import Factory
from marl.errors import MarlError, ProcessLostError, Stopped
from marl.evaluation.contestants import LiveRun
from marl.registry import Part, Parts
from marl.runs.folder import CHAMPION, PathLike, RunFolder
from marl.system.launch import is_first_process
from marl.system.secrets import remember
from marl.system.signals import deferred_signals
from marl.system.trust import importing_for
from marl.trackers.registry import make_trackers
from marl.training.build import assemble, has_local_replicas
from marl.training.game_defaults import until_suited
from marl.training.game_task import Resuming
from marl.training.periodic_evaluation import PeriodicEvaluation, has_lost_opponent
from marl.training.recorder import Recorder
from marl.training.settings import with_backend, with_inherited_layers


class Trainer:
    """A training run that you advance yourself, in as many calls of `train` as you like.

    The constructor takes a Config, a preset's name or a YAML file. The run goes in the new folder
    `out`, by default under runs/. `env` is a factory of PettingZoo environments, or a `BatchedEnv`
    class, to use in place of `env.id`. `network`, `loss`, `mean_field` and `algorithm` replace the
    built-in ones, as objects or as "module:name". `trust` lets saved runs that the config names as
    opponents import any code.

    Use it in a `with` block, or call `close`, to save a last checkpoint and unlock the folder.
    """

    config: Config
    """The run's config, with every default filled in."""
    path: Path
    """The path of the run's folder."""
    steps: int
    """The number of training steps that the run has taken so far."""
    stopped: bool
    """Whether a callback ended the latest call of `train`."""
    _is_open = False
    _has_failed = False  # whether the caller's `with` block raised an exception
    _callbacks: Dispatcher
    _policy: Any

    def __init__(
        self,
        config: Config | PathLike,
        out: PathLike | None = None,
        *,
        callbacks: Iterable[Callback] = (),
        env: Factory | None = None,
        progress: bool = True,
        network: Part = None,
        loss: Part = None,
        mean_field: Part = None,
        algorithm: Part = None,
        trust: bool = False,
    ) -> None:
        given = {"network": network, "loss": loss, "mean_field": mean_field, "algorithm": algorithm}
        config = load_config(config, **({"env": {"id": None}} if env else {}))
        config, callbacks = with_inherited_layers(with_backend(config)), list(callbacks)
        parts = Parts.for_new(given, trust)
        create = partial(self._create, parts, out, callbacks, env, progress)
        until_suited(config, create, keeps_algorithm=bool(algorithm or loss))

    @classmethod
    def resume(
        cls,
        run: PathLike,
        *,
        backend: str | None = None,
        steps: int | None = None,
        replicas: int | None = None,
        callbacks: Iterable[Callback] = (),
        env: Factory | None = None,
        progress: bool = True,
        network: Part = None,
        loss: Part = None,
        mean_field: Part = None,
        algorithm: Part = None,
        trust: bool = False,
        accept_changes: bool = False,
    ) -> Self:
        """Reopen the run in the folder `run` at its last undamaged checkpoint, ready to `train`.

        `steps` (the new total), `backend` and `replicas` (the number of data-parallel copies)
        replace the saved settings. The run's custom `env`, `network`, `loss`, `mean_field` and
        `algorithm` are imported by their saved names, unless you pass them again.

        A run folder may be a stranger's, so it may name only your own code and recognisable
        environments and components, unless you set `trust`. Resuming is also refused if the
        environment or custom code has changed, or the environment's state cannot be restored,
        unless you set `accept_changes`.
        """
        parts = {"network": network, "loss": loss, "mean_field": mean_field, "algorithm": algorithm}
        changes = {"backend": backend, "steps": steps, "replicas": replicas}
        trainer, folder = cls.__new__(cls), RunFolder.open(run)
        if folder.path == CHAMPION:
            raise MarlError("the champion is finished; train on from it with init=champion")
        with trainer._opening(), importing_for(folder, trust):
            if is_first_process():
                trainer._stack.enter_context(folder.locked())
            before = folder.read_config()
            remember(before.model_dump())  # a config from before format 4 has its secrets
            config = with_backend(
                load_config(before, **{k: v for k, v in changes.items() if v is not None})
            )
            if before.network.factory and config.backend != before.backend:
                raise MarlError(
                    f"the run's network is a {before.backend} module, so it stays there"
                )
            checkpoint = folder.checkpoints.load("result", "state")
            if checkpoint and config.steps < min(
                taken := checkpoint["state"]["steps"], before.steps
            ):
                raise MarlError(f"steps is a total, and the run has taken {taken:,} already")
            if is_first_process() and config != before:
                trainer._stack.enter_context(folder.changed(config))
            found = Parts.for_saved(config, parts, trust=trust)
            resuming = Resuming(checkpoint, accept_changes)
            trainer._start(config, folder, found, callbacks, env, progress, resuming)
        return trainer

    def train(self, steps: int | None = None) -> None:
        """Train for at least `steps` more steps, but stop at the run's total, `config.steps`.

        With `steps` of None, train to that total. How a run is divided into calls does not change
        what it learns.
        """
        if steps is not None and not steps >= 1:
            raise MarlError(f"train takes a number of steps from 1 up, not {steps}")
        if not self._is_open:
            raise MarlError(f"this trainer is closed; carry on with Trainer.resume('{self.path}')")
        until = self.config.steps if steps is None else min(self.steps + steps, self.config.steps)
        self.stopped, is_signalled = False, False
        with self._closing_on_failure(), deferred_signals() as signals, ExitStack() as stack:
            stack.enter_context(self._slice())
            if self._recorder:
                stack.enter_context(self._recorder.timing())
            while self.steps < until and not (self.stopped or is_signalled):
                is_signalled = self._round(signals)
        if is_signalled or signals:  # one may have come after the last round looked
            self._save()
            is_finished = self.steps >= self.config.steps
            advice = "it is finished" if is_finished else f"carry on with: marl resume {self.path}"
            words = f"stopped and saved; {advice}" if self._recorder else ""
            raise Stopped(words, [*signals, signal.SIGTERM][0])

    @property
    def policy(self) -> Any:
        """The policy as trained so far, in the form that `marl.load_policy` returns.

        For an auction, it is the seller's mechanism, as `marl.auctions.load_mechanism` returns it.
        """
        if self._policy is None:
            result = self._loop.export() if self._is_open else self._folder.read_result()
            with nullcontext() if self._is_open else self._importing():
                self._policy = self._loop.load_result(result)
        return self._policy

    def close(self) -> None:
        """Write a checkpoint, close environments and helper processes, and unlock the folder."""
        if self._is_open:
            self._save()
            self._release()

    def __del__(self) -> None:
        if self._is_open and self._owner == os.getpid() and not sys.is_finalizing():
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._has_failed = failure is not None and issubclass(failure, Exception)
        self.close()

    def _create(
        self,
        parts: Parts,
        out: PathLike | None,
        callbacks: Iterable[Callback],
        env: Factory | None,
        progress: bool,
        config: Config,
    ) -> None:
        config = with_parts(config, parts)
        name = re.sub(r"\W+", "-", (config.env.id or config.algorithm).partition(":")[0])
        folder = RunFolder.unused(name) if out is None else RunFolder(out)
        remember(config.model_dump())
        with self._opening():
            if is_first_process():
                self._stack.enter_context(folder.created(config))
            self._start(config, folder, parts, callbacks, env, progress)

    def _start(
        self,
        config: Config,
        folder: RunFolder,
        parts: Parts,
        callbacks: Iterable[Callback],
        env: Factory | None,
        progress: bool,
        resuming: Resuming | None = None,
    ) -> None:
        checkpoint, is_resumed = resuming.checkpoint if resuming else None, resuming is not None
        self._importing = partial(importing_for, folder, parts.trust or not is_resumed)
        is_first, state = is_first_process(), checkpoint["state"] if checkpoint else None
        self.config, self.path, self._folder = config, folder.path, folder
        self.steps, self.stopped = state["steps"] if state else 0, False
        # Local replicas wait through a pause, and are ended with this process.
        self._shares_stops = not has_local_replicas(config)
        passed = list(callbacks) if is_first else []
        named = make_trackers(config.trackers, passed, is_resumed) if is_first else []
        self._callbacks = Dispatcher(passed, named)
        task, self._loop, backend = assemble(
            config,
            folder,
            parts,
            env,
            resuming,
            self._callbacks,
            progress and is_first,
            self._stack,
        )
        self._policy, self._recorder, self._slice = None, None, task.slice
        # Sums over the run's processes. Without a backend there is only this one.
        self._sum: Callable[[np.ndarray], np.ndarray] = backend.cluster.sum if backend else np.copy
        steps, processes = self._sum(np.array([self.steps, 1]))
        if steps != self.steps * processes:
            raise MarlError(
                "the processes found different checkpoints; give each the same run folder"
            )
        if is_first:
            periodic = None
            if has_lost_opponent(config, state):
                against = config.evaluation.against
                warnings.warn(
                    f"{against} is gone, so the run goes on without evaluation", stacklevel=1
                )
            elif backend and config.evaluation.steps:
                live = LiveRun(folder, config, backend, parts, self._loop.export())
                periodic = PeriodicEvaluation(live, env, task.evaluation_games, state)
            with task.slice():  # so that a change before the first call of `train` is seen
                self._recorder = Recorder(
                    config,
                    folder,
                    self._loop,
                    self._callbacks,
                    state,
                    progress,
                    periodic,
                    bool(parts.solving(config)),
                )
            self._stack.enter_context(closing(self._recorder))
            self._callbacks.on_run_start(
                RunStartEvent(steps=self.steps, config=config, path=self.path)
            )

    def _save(self) -> None:
        with self._closing_on_failure():
            if self._recorder:
                self._recorder.save(self.steps)

    def _release(self, failure: BaseException | None = None) -> None:
        """Call the `on_run_end` callbacks, release the run's resources, and re-raise any `failure`.

        `failure` is the exception that ended the run. It is raised while the resources close, so
        that their context managers can react, as by removing the folder of a run that never
        started.
        """
        self._is_open = False
        with self._stack:
            failed = self._has_failed or failure is not None
            self._callbacks.on_run_end(RunEndEvent(steps=self.steps, failed=failed))
            if failure:
                raise failure

    def _round(self, signals: list[int]) -> bool:
        """Make one pass of the training loop, then log metrics and save a checkpoint if due.

        `signals` lists the stop signals, such as SIGINT, that this process has received. Returns
        whether any of the run's processes has received one.
        """
        self._policy, total = None, self.config.steps
        periods = filter(None, (self.config.log_steps, self.config.evaluation.steps))
        before, taken = self.steps, self._loop.advance(self.steps)
        counts = self._sum(np.array([taken, len(signals), self._shared_stop(before)]))
        taken, signalled, asked = counts.tolist()
        self.steps += taken
        if self.steps >= total or any(self.steps // n > before // n for n in periods):
            if self._recorder:
                self._recorder.write_line(self.steps)
            asked = self._sum(np.array([self._shared_stop(before)]))[0]
        self.stopped = bool(
            asked or (before >= self._callbacks.stop_from and not self._shares_stops)
        )
        if self.stopped:
            self._loop.catch_up()  # so that this round's updates cannot ask again later
            self._callbacks.stop_from = math.inf
        if self._recorder:
            self._recorder.end_round(self.steps, self.steps >= total or signalled or self.stopped)
        if self.steps >= total or signalled or asked:
            # A barrier: no process exits before the checkpoint is written. One that then exits at
            # once may seem lost to another, whose sum has yet to return.
            with suppress(ProcessLostError):
                self._sum(np.zeros(1, int))
        return bool(signalled)

    def _shared_stop(self, began: int) -> bool:
        return began >= self._callbacks.stop_from and self._shares_stops

    @contextmanager
    def _opening(self) -> Iterator[None]:
        self._stack, self._is_open, self._owner = ExitStack(), True, os.getpid()
        self._callbacks, self.steps = Dispatcher((), ()), 0
        with self._closing_on_failure():
            yield

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """Close the trainer if the block raises, without saving: the last checkpoint stays."""
        try:
            yield
        except BaseException as failure:
            if isinstance(failure, ProcessLostError) and self._folder.checkpoints.paths():
                failure.args = (
                    f"{failure}; `marl resume {self.path}` carries on from the last checkpoint",
                )
            self._release(failure)
