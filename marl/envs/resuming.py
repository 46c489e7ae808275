"""Saves and restores the games in progress, so that a resumed run equals an uninterrupted one.

It also detects when an environment has state that the checkpoint cannot hold.
"""

import warnings

import numpy as np

from marl.core.interfaces import State
from marl.envs.probing import random_episode
from marl.envs.spec.simulator import Simulator
from marl.envs.vector import Unrestored, VectorEnv
from marl.errors import MarlError

CONSENT = "add --accept-changes, or accept_changes=True"


class GameCheckpointer:
    """Saves the games in progress to a checkpoint, and restores them when the run resumes.

    A game may keep state between episodes, such as a curriculum's level, that a checkpoint cannot
    hold. To detect this, checksums are saved of the game's variables that changed during training.
    Resuming is an error if one of them differs and outlasts an episode, unless the constructor's
    `accepts_changes` is True.

    Make this object before the games' first reset, so that it sees the variables' initial values.
    """

    def __init__(self, simulator: Simulator, accepts_changes: bool) -> None:
        self._simulator, self._accepts_changes = simulator, accepts_changes
        self._fresh = simulator.variables()

    def get_state(self, envs: VectorEnv) -> State:
        now = self._simulator.variables()
        changed = {name: sums for name, sums in now.items() if sums != self._fresh.get(name)}
        return {"envs": envs.get_state(), "variables": changed}

    def set_state(self, envs: VectorEnv, state: State) -> np.ndarray:
        """Restore the games of `envs` from `state`, which `get_state` saved in a checkpoint.

        Returns the indices of any games that could not be restored, and so began new episodes.
        """
        lost = envs.set_state(state["envs"])
        # A checkpoint from before format 4 has no checksums, and must go on opening.
        if "variables" in state and not self._accepts_changes:
            lost = self._require_exact(envs, state, lost)
        if len(lost.games):
            warnings.warn(
                f"{lost.reason}, so it starts a new episode and the run will differ from an "
                "unbroken one",
                stacklevel=1,
            )
            envs.restart(lost.games)
        return lost.games

    def _require_exact(self, envs: VectorEnv, state: State, lost: Unrestored) -> Unrestored:
        now = self._simulator.variables()
        if differing := [
            name for name, sums in state["variables"].items() if sums != now.get(name)
        ]:
            first, second = self._probe(envs), self._probe(envs)
            # A variable that every episode sets afresh is harmless: the first probe changes it,
            # and the second, identical probe leaves it the same.
            if lasting := [n for n in differing if not now.get(n) != first.get(n) == second.get(n)]:
                raise _refusal(
                    f"the environment keeps {', '.join(lasting[:3])} from one episode to the "
                    "next, and no checkpoint holds that"
                )
            lost = envs.set_state(state["envs"])
        if lost.has_strayed:
            raise _refusal(lost.reason)
        return lost

    def _probe(self, envs: VectorEnv) -> dict[str, list[int]]:
        """Play a random episode with fixed seeds, and return checksums of the games' variables.

        Comparing two calls tells a variable that every episode sets afresh from one that carries
        over between episodes.
        """
        for _ in random_episode(envs):
            pass
        return self._simulator.variables()


def _refusal(reason: str) -> MarlError:
    return MarlError(
        f"{reason}, so the resumed run would differ from an unbroken one. To carry on all the "
        f"same, {CONSENT}. An environment with get_state and set_state resumes exactly"
    )
