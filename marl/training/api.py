"""A whole run in one call."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec

from marl.training.trainer import Trainer

_Arguments = ParamSpec("_Arguments")


def _with_arguments_of(
    opener: Callable[_Arguments, Trainer],
) -> Callable[[Callable[..., Path]], Callable[_Arguments, Path]]:
    """Shows them to type checkers and to `help`."""

    def decorate(function: Any) -> Any:
        function.__signature__ = inspect.signature(opener).replace(return_annotation=Path)
        return function

    return decorate


@_with_arguments_of(Trainer)
def train(*arguments: Any, **options: Any) -> Path:
    """Train a config to its end, and return the run's folder. It takes what `Trainer` takes."""
    with Trainer(*arguments, **options) as trainer:
        trainer.train()
    return trainer.path


@_with_arguments_of(Trainer.resume)
def resume(*arguments: Any, **options: Any) -> Path:
    """Carry a run on to its end, and return its folder. It takes what `Trainer.resume` takes."""
    with Trainer.resume(*arguments, **options) as trainer:
        trainer.train()
    return trainer.path
