"""Who trains against whom. Every member is a network that was trained here."""

from pathlib import Path
from typing import Any, NamedTuple

import marl
from experiments.champion.loss import Loss

WIDE = {"network.view_layers": [384], "network.head_layers": [192, 96]}


class Member(NamedTuple):
    steps: int
    rate: float  # at the start
    settings: dict[str, Any]
    parent: str | None = None
    rivals: tuple[str, ...] = ()
    loss: Loss = Loss()


def death(penalty: float) -> dict[str, Any]:
    return {"env.kwargs.dead_penalty": -penalty}


def games(count: int, map_size: int, rivals: int = 0, past: int = 0) -> dict[str, Any]:
    """So many games, of which some are against rivals and some against past selves."""
    pool = {"pool_size": 6, "pool_games": past} if past else {"pool_size": 0}
    league = pool | ({"rival_games": rivals} if rivals else {})
    return {"env.games": count, "env.kwargs.map_size": map_size, "self_play": league}


def exploiter(of: str, map_size: int) -> Member:
    """It meets nobody else, and is free to find whatever lopsided trick beats that one."""
    settings = games(8, map_size, rivals=8) | BRAVE
    return Member(700_000, 4e-4, settings, of, (of,), Loss(is_symmetric=False))


BRAVE = death(0.3)
STEADY = BRAVE | {"learner": {"batch_size": 1024, "steps_per_update": 640, "sync_period": 30}}
SELFISH = Loss(is_symmetric=False, most=5.0)
STYLES = ("novice", "hunter", "survivor")
LEAGUE = {
    "main-1": Member(3_000_000, 1.2e-3, WIDE | games(8, 40)),
    "novice": Member(200_000, 1e-3, games(8, 40), loss=SELFISH),
    "hunter": Member(1_500_000, 1.5e-3, games(8, 45), loss=SELFISH),
    "survivor": Member(600_000, 7e-4, games(8, 40) | death(5), "main-1", loss=Loss(most=5.0)),
    "exploiter-1": exploiter("main-1", 40),
    "main-2": Member(4_000_000, 8e-4, games(8, 45, past=1) | BRAVE, "main-1"),
    "exploiter-2": exploiter("main-2", 45),
    "main-3": Member(
        3_000_000,
        6e-4,
        games(5, 64, rivals=2) | STEADY,
        "main-2",
        (*STYLES, "main-1", "exploiter-1"),
    ),
    "exploiter-3": exploiter("main-3", 40),
    "main-4": Member(
        5_000_000,
        6e-4,
        games(12, 45, rivals=4, past=1) | STEADY,
        "main-3",
        (*STYLES, "main-1", "main-2", "exploiter-1", "exploiter-2"),
    ),
    "huddler": Member(700_000, 1e-3, games(4, 64), "main-2", loss=Loss(company=0.03)),
    "main-5": Member(
        3_000_000,
        4e-4,
        games(6, 64, rivals=3) | STEADY | {"env.time_limit": 120},
        "main-4",
        (*STYLES, "huddler", "huddler", "huddler", "main-3", "exploiter-3"),
    ),
    "main-6": Member(
        3_000_000,
        2e-4,
        games(12, 40, rivals=5) | STEADY,
        "main-5",
        (
            *STYLES,
            "huddler",
            "main-1",
            "main-1",
            "main-2",
            "main-4",
            "exploiter-1",
            "exploiter-2",
            "exploiter-3",
        ),
    ),
}


def train(name: str, folder: Path) -> Path:
    """That member's run, new or carried on. Its parent and rivals must be trained already."""
    member, run = LEAGUE[name], folder / name
    if run.exists():
        return marl.resume(run, loss=member.loss)
    settings = {
        "backend": "torch",
        "overlap": False,
        "seed": 1000 + list(LEAGUE).index(name),
        "steps": member.steps,
        "log_steps": 250_000,
        "checkpoint_seconds": 300,
        "keep_checkpoints": 1,
        "learner.learning_rate": {"start": member.rate, "end": member.rate / 30},
        "self_play.rivals": [folder / rival for rival in member.rivals],
    }
    if member.parent:
        settings |= {"init": folder / member.parent, "exploration.epsilon": 0.02}
        settings |= {"learner.warmup_steps": 50_000}
    config = marl.load_config("battle", **(settings | member.settings))
    return marl.train(config, run, loss=member.loss)
