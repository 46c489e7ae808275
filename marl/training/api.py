"""`train`, `solve` and `resume`, which each carry out a whole run in one call."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from marl.algorithms.solver import Solver, Solving
from marl.callbacks import Callback
from marl.config.built_ins import NETWORK_SOLVER, TABLE_SOLVER
from marl.config.layers import find_algorithm, resolve, was_given
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.envs.adapters.lookup import Factory
from marl.equilibria.solver import default_iterations
from marl.errors import MarlError
from marl.registry import Part, Parts
from marl.runs.folder import PathLike
from marl.training.solver_task import open_model
from marl.training.trainer import Trainer

OPTIMUM_WORK = 3  # times as many iterations, for an equilibrium and several starts


def train(
    config: Config | PathLike,
    out: PathLike | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    env: Factory | None = None,
    progress: bool = True,
    network: Part = None,
    loss: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> Path:
    """Train a new run from start to finish, and return the path of its folder.

    `config` is a Config, a preset's name or a YAML file. `out` is the folder to create, by default
    under runs/. `callbacks` are called at events during training, and `progress` shows a progress
    bar.

    `env` is a function that makes the environment, to use in place of the config's. `network`,
    `loss`, `mean_field` (the estimator of the mean action) and `algorithm` replace the built-in
    ones, as objects or as "module:name". If saved runs serve as opponents, `trust` turns off the
    safety check on the code that they import.
    """
    return _to_the_end(Trainer(**locals()))


def solve(
    config: Config | PathLike,
    out: PathLike | None = None,
    env: Factory | None = None,
    goal: str | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    progress: bool = True,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
) -> Path:
    """Compute a policy from a game's model, and return the path of its new run folder.

    The `goal` "equilibrium", the default, minimises exploitability. "optimum" maximises an agent's
    mean return when all follow the policy. The folder's solution.json has the results, and a
    warning says if the solver did not converge.

    A `MeanFieldGame` gets a table, and a `CommonNoiseGame` a network. The other arguments are those
    of `marl.train`, and `algorithm` must be a `marl.algorithms.ThroughModel`.
    """
    given = load_config(config, **({"env": {"id": None}} if env else {}))
    # The game decides the config, which a run's folder needs from the start. So it is made twice.
    with ExitStack() as stack:
        model, _ = open_model(given, env, stack)
        iterations = default_iterations(model)
    named = find_algorithm(given.algorithm, {}, may_import=True)
    is_named = bool(named and issubclass(named, Solving))
    fitting = NETWORK_SOLVER if model.has_noise else TABLE_SOLVER
    parts = Parts.for_new({"algorithm": algorithm or (given.algorithm if is_named else fitting)})
    goals = {"options": {"goal": goal}} if goal else {}
    config = resolve(given, parts.settings, goals, algorithms=parts.algorithm_classes)
    if not (solving := parts.solving(config)):
        raise MarlError(f"{config.algorithm} learns from samples, so `marl.train` runs it")
    defaults = {key: solving.defaults[key] for key in ("steps", "log_steps")}
    if isinstance(solving, Solver):
        defaults["steps"] = iterations * (OPTIMUM_WORK if solving.goal == "optimum" else 1)
        defaults["log_steps"] = 1 if iterations < 100 else defaults["log_steps"]
    # The steps in a learner's file are agents' actions, and no limit on iterations.
    in_file = is_named or not was_given(given, "algorithm")
    unset = {key: x for key, x in defaults.items() if not was_given(given, key, in_file=in_file)}
    theirs = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    config = resolve(config, unset, algorithms=parts.algorithm_classes)
    return train(config, out, env=env, callbacks=callbacks, progress=progress, **theirs)


def resume(
    run: PathLike,
    *,
    backend: str | None = None,
    steps: int | None = None,
    replicas: int | None = None,
    callbacks: Iterable[Callback] = (),
    env: Factory | None = None,
    progress: bool = True,
    network: Part = None,
    loss: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
    accept_changes: bool = False,
) -> Path:
    """Continue a saved run from its last checkpoint to the end, and return the path of its folder.

    `run` is that folder. `steps` (the new total), `backend` and `replicas` (the number of
    data-parallel copies) replace the saved settings. If the run used custom code that cannot be
    imported by name, pass it again as `env`, `network`, `loss`, `mean_field` or `algorithm`.

    `trust` turns off the safety check on the code that the run asks to import. `accept_changes`
    lets it continue even if its environment or custom code has changed.
    """
    return _to_the_end(Trainer.resume(**locals()))


def _to_the_end(trainer: Trainer) -> Path:
    with trainer:
        trainer.train()
    return trainer.path
