"""MFGLib's answers for the standard games: `make mfglib` runs this where it is installed.

It records the exploitability of some policies, for the tests.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

import marl
from marl.envs import CrowdModelling, Epidemic, FourRooms, LeftRight, LinearQuadratic

RECORD = Path(__file__).parents[1] / "tests/fixtures/mfglib.json"
GAMES = {
    "crowd": CrowdModelling,
    "epidemic": Epidemic,
    "four_rooms": FourRooms,
    "left_right": LeftRight,
    "linear_quadratic": LinearQuadratic,
}


def policies(game: marl.MeanFieldGame) -> list[np.ndarray]:
    """Uniform play, and three random policies of rising sharpness. [time, place, action]."""
    samples = np.random.default_rng(0).random((4, game.horizon, game.places, game.actions))
    odds = samples ** np.array([0, 1, 3, 9])[:, None, None, None]
    return list(odds / odds.sum(axis=-1, keepdims=True))


def environment(game: marl.MeanFieldGame) -> Any:
    """`game` as one of MFGLib's environments."""
    import torch
    from mfglib.env import Environment

    def table(method: Any, time: int, crowd: Any) -> Any:
        return torch.tensor(np.array(method(time, crowd.numpy()), float))

    return Environment(
        T=game.horizon - 1,
        S=(game.places,),
        A=(game.actions,),
        mu0=torch.tensor(np.array(game.start(), float)),
        r_max=np.inf,
        reward_fn=lambda _, *now: table(game.rewards, *now).expand(game.places, game.actions),
        transition_fn=lambda _, *now: table(game.moves, *now).permute(2, 0, 1),
    )


def main() -> None:
    import mfglib.alg  # noqa: F401  # or importing mfglib.scoring fails
    import torch
    from mfglib.env import Environment
    from mfglib.scoring import exploitability_score

    torch.set_default_dtype(torch.float64)
    # Where MFGLib has the game itself, its own model checks ours too.
    mfglib_games = {
        "epidemic": Environment.susceptible_infected(T=49),
        "left_right": Environment.left_right(),
        "linear_quadratic": Environment.linear_quadratic(T=9, el=10, m=3, sigma=1, delta=1, k=0),
    }
    record = {}
    for name, kind in GAMES.items():
        judged = mfglib_games.get(name) or environment(kind(1))
        record[name] = [exploitability_score(judged, torch.tensor(p)) for p in policies(kind(1))]
    RECORD.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
