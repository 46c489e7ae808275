"""MFGLib's answers for the standard games: `make mfglib` runs this where it is installed.

It records the exploitability of some policies for the tests, and prints what its solver reaches.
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
STEP_SIZES, ITERATIONS = (0.01, 0.1, 1.0), 300


def policies(game: marl.MeanFieldGame) -> list[np.ndarray]:
    """Uniform play, and three random policies of rising sharpness. [time, place, action]."""
    samples = np.random.default_rng(0).random((4, game.horizon, game.places, game.actions))
    odds = samples ** np.array([0, 1, 3, 9])[:, None, None, None]
    return list(odds / odds.sum(axis=-1, keepdims=True))


def main() -> None:
    import mfglib.alg
    import torch
    from mfglib.env import Environment
    from mfglib.scoring import exploitability_score

    def environment(game: marl.MeanFieldGame) -> Any:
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

    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    # Where MFGLib has the game itself, its own model checks ours too.
    mfglib_games = {
        "epidemic": Environment.susceptible_infected(T=49),
        "left_right": Environment.left_right(),
        "linear_quadratic": Environment.linear_quadratic(T=9, el=10, m=3, sigma=1, delta=1, k=0),
    }
    record = {}
    for name, kind in GAMES.items():
        env = environment(kind(1))  # on which its solver is far faster than on its own line
        judged = mfglib_games.get(name, env)
        record[name] = [exploitability_score(judged, torch.tensor(p)) for p in policies(kind(1))]
        solvers = map(mfglib.alg.OnlineMirrorDescent, STEP_SIZES)
        least = [min(s.solve(env, max_iter=ITERATIONS, atol=None, rtol=None)[1]) for s in solvers]
        print(f"{name}: uniform play {record[name][0]:.5f}, solved to {min(least):.2g}", flush=True)
    RECORD.write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
