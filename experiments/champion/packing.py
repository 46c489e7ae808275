"""The last runs of one line, as a folder that only plays."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import marl
from marl.runs.folder import RunFolder
from marl.runs.policies import SavedPolicies


def pack(runs: Sequence[Path], steps: int, out: Path) -> None:
    """The mean of their weights. Its config names no code and no other run."""
    saved = [SavedPolicies.load(run) for run in runs]
    each = [member.policies["red"].weights[0] for member in saved]
    mean = {name: np.mean([weights[name] for weights in each], axis=0) for name in each[0]}
    result = replace(
        saved[-1], policies={"red": replace(saved[-1].policies["red"], weights=[mean])}
    )

    trained, packed = RunFolder.open(runs[-1]).read_config(), RunFolder(out)
    game = {"id": "battle", "kwargs": {"map_size": 40, "max_cycles": 400}}
    config = marl.load_config(env=game, steps=steps, network=trained.network, play=trained.play)
    out.mkdir(parents=True, exist_ok=True)
    packed.write_format()
    packed.write_config(config)
    packed.checkpoints.save(steps, {"result": result.to_state()}, keep=1)
