"""Adds the learning-rate schedule, target-network updates and callbacks to gradient updates."""

import math
from collections.abc import Callable
from functools import partial

from marl.callbacks import Callback, UpdateEvent
from marl.config.schema import LearnerConfig
from marl.core.batches import Batch
from marl.core.interfaces import Learner, State, Update
from marl.core.specs import OptimizerSpec
from marl.errors import MarlError


def optimizer_of(settings: LearnerConfig) -> OptimizerSpec:
    return OptimizerSpec(
        epsilon=settings.adam_epsilon,
        max_grad_norm=settings.max_grad_norm,
        weight_decay=settings.weight_decay,
    )


class ScheduledLearner:
    """Makes gradient updates with a scheduled learning rate, target-network updates and callbacks.

    The gradient step itself is taken by the constructor's `learner` argument, in PyTorch or
    TensorFlow. A MarlError is raised if the loss or the gradient's norm is not finite.
    """

    def __init__(
        self,
        name: str,
        learner: Learner,
        settings: LearnerConfig,
        total_steps: int,
        callback: Callback,
    ) -> None:
        self.name, self.network, self._learner = name, learner.network, learner
        self.settings, self._total_steps, self._callback = settings, total_steps, callback
        self.set_statistics, self.updates = learner.set_statistics, 0

    def update(self, batch: Batch, steps: int) -> tuple[Update, UpdateEvent]:
        return self.submit(batch, steps)()

    def submit(self, batch: Batch, steps: int) -> Callable[[], tuple[Update, UpdateEvent]]:
        """Start one gradient update on `batch`, at the learning rate for training step `steps`.

        Returns a function to call when the result is needed. That function waits for the update,
        runs the `on_update_end` callback, and returns a pair: the update's result (such as its
        loss), and the event object that the callback was given.
        """
        settings = self.settings
        self._callback.on_update_start(
            UpdateEvent(learner=self.name, steps=steps, updates=self.updates)
        )
        result = self._learner.submit(batch, settings.learning_rate.at(steps, self._total_steps))
        self.updates += 1
        if self.updates % settings.sync_period == 0:
            self._learner.sync_target(settings.sync_tau)
        return partial(self._report, result, steps, self.updates)

    def _report(
        self, result: Callable[[], Update], steps: int, updates: int
    ) -> tuple[Update, UpdateEvent]:
        update = result()
        if not math.isfinite(update.loss + update.grad_norm):
            raise MarlError(
                f"{self.name}'s loss became NaN or infinite at step {steps:,}; "
                "lower learner.learning_rate or the scale of the rewards"
            )
        metrics = {"loss": update.loss, "grad_norm": update.grad_norm, **update.metrics}
        event = UpdateEvent(learner=self.name, steps=steps, updates=updates, metrics=metrics)
        self._callback.on_update_end(event)
        return update, event

    def get_state(self) -> State:
        return self._learner.get_state()

    def set_state(self, state: State) -> None:
        self._learner.set_state(state)
        self.updates = state["updates"]
