"""Four ways to play three games with common noise, on fresh seeds."""

import numpy as np

import marl
from experiments.shared import FRESH_SEED, Experiment
from marl.envs import ClosingBar, Commute, Variant
from marl.envs.games.model import Model
from marl.equilibria.exact import judge
from marl.equilibria.histories import all_histories

GAMES = {"closing-bar": ClosingBar, "variant": Variant, "commute": Commute}
SEED = FRESH_SEED + 3  # the three before it took part in tuning the solver
WAYS = {
    "solve": {"algorithm": "smd"},
    "solve-tensorflow": {"algorithm": "smd", "backend": "tensorflow"},
    "blind": {"algorithm": "experiments.shocks:Blind"},
    "omd": {"algorithm": "omd"},
    "omd-preset": {},
}


class Blind(marl.algorithms.StructuralMirrorDescent):
    """The solver, for a policy that sees its place, the time and the noise, but not the crowd."""

    uses_mean_field = False


def without_shocks(kind: type[marl.CommonNoiseGame]) -> type[marl.MeanFieldGame]:
    """The game in which the noise is always 0, and the first crowd is the expected one."""
    game = kind(1)

    class Calm(marl.MeanFieldGame):
        places, actions, horizon = game.places, game.actions, game.horizon

        def start(self) -> np.ndarray:
            first = np.asarray(game.noise_start(), float)
            return sum(first[n] * np.asarray(game.start(n), float) for n in np.flatnonzero(first))

        def moves(self, time: int, crowd: np.ndarray) -> np.ndarray:
            return game.moves(time, crowd, 0)

        def rewards(self, time: int, crowd: np.ndarray) -> np.ndarray:
            return game.rewards(time, crowd, 0)

        def legal(self, time: int) -> np.ndarray:
            return game.legal(time, 0)

    return Calm


def report_plan(experiment: Experiment, preset: str) -> None:
    """Solve the game without its shocks, and judge that plan in the game with them."""
    run, calm = experiment.out / preset / "plan", without_shocks(GAMES[preset])
    if not run.exists():
        marl.solve(marl.load_config(), run, calm, progress=False)
    plan, model = marl.flows(run, calm)["policy"], Model(GAMES[preset](1))
    found = judge(model, lambda time, *_: plan[time], all_histories(model)).exploitability
    print(f"{preset}, plan: {found:.3g}, in {marl.read_metrics(run)['seconds'][-1]:.1f} s")


def report(experiment: Experiment, preset: str, way: str) -> None:
    config = marl.load_config(preset, seed=SEED)
    if WAYS[way]:  # only the game is taken from the preset
        config = marl.load_config(f"env.id={config.env.id}", seed=SEED, **WAYS[way])
    runs = experiment.sweep(f"{preset}/{way}", config, {}, seeds=3)
    found = [marl.exploit(run) for run in runs]
    low, middle, high = sorted(100 * each["exploitability"] / each["uniform"] for each in found)
    seconds = [marl.read_metrics(run)["seconds"][-1] for run in runs]
    print(
        f"{preset}, {way}: {middle:.2f}% ({low:.2f} to {high:.2f}) of {found[0]['uniform']:.3g}, "
        f"in {np.median(seconds):.0f} s (at most {max(seconds):.0f})",
        flush=True,
    )


if __name__ == "__main__":
    experiment = Experiment(__doc__, "shocks")
    for preset in GAMES:
        for way in WAYS:
            report(experiment, preset, way)
        report_plan(experiment, preset)
