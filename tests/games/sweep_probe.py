"""A game that tells how a sweep's job was started, and then meets the fate that it is given."""

import json
import os
import signal
import time
from pathlib import Path

from tests.games import Toy

SIGNALS = {
    "interrupts": (lambda: os.getppid(), signal.SIGTERM),
    "opens_late": (os.getpid, 0),  # which sends nothing more
    "times_out": (os.getpid, signal.SIGUSR2),
    "is_cancelled": (os.getpid, signal.SIGTERM),
}


class Witness(Toy):
    """Writes its process's variables to PID.json in `folder`. Otherwise it plays as Toy does."""

    independent_games = True

    def __init__(self, folder, fate="lives"):
        super().__init__()
        self.folder, self.fate, self.steps = folder, fate, 0
        prefixes = ("MARL_", "WANDB_", "MLFLOW_")
        seen = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
        Path(folder, f"{os.getpid()}.json").write_text(json.dumps(seen))
        if fate == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "never_opens":
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(600)
        if fate == "cannot_open":
            raise RuntimeError("the simulator is missing")
        if fate == "opens_late" and self.is_first_time("signalled"):
            os.kill(os.getpid(), signal.SIGUSR2)

    def is_first_time(self, event):
        mark = Path(self.folder, event)
        is_first = not mark.exists()
        mark.touch()
        return is_first

    def step(self, actions):
        self.steps += 1
        if self.fate == "raises":
            raise RuntimeError("the simulator fell over")
        is_due = self.steps == (1 if self.fate == "opens_late" else 10)
        if is_due and self.fate in SIGNALS and self.is_first_time("stopped"):
            self.wait_to_be_stopped(*SIGNALS[self.fate])
        return super().step(actions)

    def wait_to_be_stopped(self, process, number):
        """Signal, and wait until SIGTERM reaches the Trainer, so that it stops in this round."""
        heard = []
        trainers = signal.signal(signal.SIGTERM, lambda *event: heard.append(event))
        os.kill(process(), number)
        deadline = time.monotonic() + 60
        while not heard and time.monotonic() < deadline:
            time.sleep(0.01)
        signal.signal(signal.SIGTERM, trainers)
        trainers(*heard[0])


def witnessed(folder, *overrides, **settings):
    from tests.helpers import toy  # which a job's process need not load

    game = {"id": "tests.games.sweep_probe:Witness", "kwargs": {"folder": str(folder)}}
    return toy("Toy", "algorithm=mfq", *overrides, env=game, **settings)
