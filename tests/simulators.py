"""Games that behave as real simulators do: they fork, hang, and keep state in their module."""

import ctypes
import math
import multiprocessing
import random
import time
from pathlib import Path

import numpy as np

from marl.envs.workers import LOOK_PERIOD
from tests.games import Toy

BONUS = 0
MAP, SQUASH, OPTIONS = Path("north"), math.floor, {"map_seed": 0}
SHARED = np.random.default_rng(0)
LIVE = []  # the Exclusive game of this process


class Exclusive(Toy):
    """Like libsumo, it allows one instance a process. Its episodes are random."""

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
    pay = 1.0

    def reward(self, agent, actions):
        return self.pay + BONUS


class Global(Toy):
    """Seeds and draws from a generator that the whole process shares."""

    def __init__(self, kind):
        super().__init__()
        self.generator = {"numpy": np.random, "python": random}[kind]

    def reset(self, seed=None, options=None):
        self.generator.seed(seed)
        return super().reset(seed)

    def reward(self, agent, actions):
        return self.generator.random()


class Sharing(Toy):
    def reward(self, agent, actions):
        return SHARED.random()


class DrawnOnce(Toy):
    def __init__(self):
        super().__init__()
        self.pay = random.random()


class DrawnLate(Toy):
    """It draws once, at a step after which a worker does not look."""

    def __init__(self):
        super().__init__(length=1000)

    def reward(self, agent, actions):
        return random.random() if self.time == LOOK_PERIOD + 2 else 0.0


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
