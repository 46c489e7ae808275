"""Lets a process that would wait for its updates do a part of them: the target network's pass."""

from marl.batches import NEXT_TARGET
from marl.interfaces import Backend, Network
from marl.learners.host import NETWORK_SPEC
from marl.learners.messages import Add, Job, Message, SetState, Trained

LEAST_PERIOD = 20  # a target that moves more often would seldom be up to date here


class Targets:
    """Copies of the target networks. A job gives the same result, whoever computes that pass."""

    def __init__(self, backend: Backend, period: int) -> None:
        self._backend, self._period = backend, period
        self._networks: dict[str, Network] = {}
        self._sent: dict[str, int] = {}  # each learner's updates
        self._moves: dict[str, int] = {}  # that each copy has followed

    @staticmethod
    def pays(period: int) -> bool:
        return period >= LEAST_PERIOD

    def follow(self, message: Message | Trained) -> None:
        if not self.pays(self._period):
            return
        if isinstance(message, Add):
            spec = NETWORK_SPEC.validate_python(message.spec)
            self._networks[message.learner] = self._backend.network(spec, message.weights)
            self._sent[message.learner] = self._moves[message.learner] = 0
        elif isinstance(message, SetState):
            for name, state in message.state.items():
                self._networks[name].set_weights(state["target"])
                self._sent[name] = state["updates"]
                self._moves[name] = state["updates"] // self._period
        elif isinstance(message, Trained):
            done = {event["learner"]: event["updates"] for event in message.events}
            for name, weights in message.targets.items():
                self._networks[name].set_weights(weights)
                self._moves[name] = done[name] // self._period

    def prepare(self, job: Job, has_time: bool) -> Job:
        """Call it for every job, in order."""
        if (network := self._networks.get(job.learner)) is None:
            return job
        is_current = self._sent[job.learner] // self._period == self._moves[job.learner]
        self._sent[job.learner] += 1
        if has_time and is_current and "next" in job.batch and not network.spec.estimator_weights:
            return job._replace(batch=job.batch | {NEXT_TARGET: network.predict(job.batch["next"])})
        return job
