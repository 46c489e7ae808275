"""Kills a run at random moments, and resumes it.

Usage: python -m tests.runs.kill_and_resume BACKEND [key=value ...]

The test suite does this twice. As a script it does it 20 times, with overlap and workers on.
"""

import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import marl
from marl.config.loading import dump_config
from marl.runs.folder import RunFolder
from tests.helpers import assert_same_run, finish, small_battle, start, wait_for


def kill_and_resume(config, folder, kills, longest_wait):
    """A checkpoint is written at every round, so many kills land inside one."""
    (folder / "config.yaml").write_text(dump_config(marl.load_config(config, checkpoint_seconds=0)))
    run, rng, half_written = folder / "killed", random.Random(0), 0
    saved = RunFolder(run).checkpoints
    for kill in range(kills):
        command = ("resume", run) if kill else ("train", folder / "config.yaml", "--out", run)
        before = saved.paths()
        process = start("-m", "marl", *command)
        if kill % 5 == 4:  # these land while it starts up and reads its checkpoint
            time.sleep(rng.uniform(0, 5))
        else:
            wait_for(lambda before=before: saved.paths() != before, process)
            time.sleep(rng.uniform(0, longest_wait))
        process.kill()
        finish(process, -signal.SIGKILL)
        half_written += any(run.glob("checkpoints/*.partial"))
    marl.resume(run, progress=False)
    assert_same_run(
        run,
        marl.train(marl.load_config(config, "env.workers=0"), folder / "unbroken", progress=False),
    )
    assert len(list((run / "checkpoints").iterdir())) == config.keep_checkpoints
    return half_written


if __name__ == "__main__":
    options = ("self_play.pool_size=5", "self_play.pool_games=1", "replay.prioritized=true")
    config = small_battle(
        *options, "steps=8000", "overlap=true", "env.workers=2", *sys.argv[2:], backend=sys.argv[1]
    )
    with tempfile.TemporaryDirectory() as folder:
        inside = kill_and_resume(config, Path(folder), kills=20, longest_wait=0.6)
    print(f"20 kills, {inside} inside a checkpoint: same weights and metrics as an unbroken run")
