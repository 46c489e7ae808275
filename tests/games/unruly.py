"""Games that behave as real simulators do: they fork, hang, and keep state in their module."""

import ctypes
import math
import multiprocessing
import time
from pathlib import Path

import numpy as np

from tests.games import Toy

BONUS = 0
MAP, SQUASH, OPTIONS = Path("north"), math.floor, {"map_seed": 0}
SHARED = np.random.default_rng(0)
LIVE = []  # the Exclusive game of this process


class Exclusive(Toy):
    """Like libsumo, it allows one instance a process. Its episodes are random."""

    independent_games = True

    def __init__(self):
        assert not LIVE, "a second instance"
        super().__init__()
        LIVE.append(self)

    def reward(self, agent, actions):
        return self.rng.random()

    def close(self):
        LIVE.remove(self)


class Forking(Toy):
    """Each episode forks a helper, and ends it at once."""

    def begin(self):
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        helper.start()
        helper.terminate()
        helper.join(5)
        status = helper.exitcode
        helper.kill()
        assert status == -15, status


class Generous(Toy):
    pay, independent_games = 1.0, True

    def reward(self, agent, actions):
        return SQUASH(self.pay + BONUS) + (MAP.name == "south") + OPTIONS["map_seed"]


class Sharing(Toy):
    def reward(self, agent, actions):
        return SHARED.random()


class Stuck(Toy):
    """Its step says so in a file, and then sleeps in C code that holds the interpreter."""

    def __init__(self, flag):
        super().__init__()
        self.flag = Path(flag)

    def step(self, actions):
        self.flag.touch()
        ctypes.PyDLL(None).sleep(60)


class Chatty(Toy):
    def begin(self):
        print("a new episode", flush=True)
