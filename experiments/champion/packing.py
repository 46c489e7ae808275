"""A run as a folder that only plays."""

from pathlib import Path

import marl
from marl.runs.folder import RunFolder


def pack(run: Path, out: Path) -> None:
    """Its config names no code and no other run, and its game is MAgent's own on map 40."""
    source, packed = RunFolder.open(run), RunFolder(out)
    result, trained = source.read_result(), source.read_config()
    game = {"id": "battle", "kwargs": {"map_size": 40, "max_cycles": 400}}
    kept = {"steps": trained.steps, "network": trained.network, "play": trained.play}
    out.mkdir(parents=True, exist_ok=True)
    packed.write_format()
    packed.write_config(marl.load_config(env=game, **kept))
    packed.checkpoints.save(source.result_steps, {"result": result}, keep=1)
