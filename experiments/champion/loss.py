"""The loss that the league trains with."""

from dataclasses import dataclass
from weakref import WeakSet

from experiments.champion.symmetry import tie
from marl.torch import expected_value, td_loss

SHARED = 4.0  # how much of the mean over actions each Q-value is given
_TIED = WeakSet()


@dataclass(frozen=True)
class Loss:
    """MF-Q's, with the mean over actions added to each Q-value, which changes no choice.

    Each row then teaches the state's value to every action, as a dueling head does.
    """

    is_symmetric: bool = True
    most: float = 0.9  # that a step may earn: a hit's worth, so that nobody waits to steal a kill
    company: float = 0.0  # paid for each ally in the next cell, which makes an army pack tight

    def __call__(self, online, target, batch):
        if self.is_symmetric and online not in _TIED:
            _TIED.add(online)
            for kernel in (x for name, x in online.parameters.items() if name.endswith("kernel")):
                tie(kernel)

        def values(network, moment):
            q = network(batch[moment])["values"]
            return q + SHARED * q.mean(1, keepdim=True)

        q, next_q = values(online, "now"), values(target, "next")
        reward = batch["reward"].clamp(max=self.most)
        if self.company:
            allies = batch["next"]["observation"][:, 5:8, 5:8, 1].sum((1, 2)) - 1
            reward = reward + self.company * allies
        next_value = expected_value(next_q, next_q / batch["temperature"], None)
        return td_loss(q, next_value, batch | {"reward": reward}, huber_delta=1.0)
