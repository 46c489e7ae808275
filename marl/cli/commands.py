"""The subcommands. Each imports what it needs when it runs, so that --help is instant."""

import argparse
import json
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import marl
from marl.errors import MarlError, say

Arguments = argparse.Namespace


def _train(arguments: Arguments) -> None:
    run = marl.train(_load_new(arguments), arguments.out, trust=arguments.trust)
    _conclude(run, arguments, trust=True)  # any code that it names came from the caller


def _solve(arguments: Arguments) -> None:
    from marl.cli.reports import describe_solution

    def solve() -> Any:
        config, progress = _load_new(arguments), not arguments.json
        return _solution(marl.solve(config, arguments.out, goal=arguments.goal, progress=progress))

    _report(arguments, solve, describe_solution)


def _solution(run: Path) -> dict[str, Any]:
    from marl.runs.folder import RunFolder

    solution = RunFolder(run).read_solution()
    return solution and {"run": str(run), **solution}


def _resume(arguments: Arguments) -> None:
    run = marl.resume(**_pick(arguments, "run backend steps replicas trust accept_changes"))
    _conclude(run, arguments, arguments.trust)


def _conclude(run: Path, arguments: Arguments, trust: bool) -> None:
    """After training, print the run's folder, its score in a few games, and commands to try next.

    `arguments.no_score` skips the games. `trust` lets them import any code that the run's config
    names.
    """
    from marl.cli.reports import describe_evaluation, describe_gains, describe_solution
    from marl.equilibria.passes import NotExactError
    from marl.evaluation.scores import scorer_of
    from marl.runs.opening import OpenRun
    from marl.system.launch import is_first_process

    if not is_first_process():
        return
    if solution := _solution(run):
        print(describe_solution(solution))
        return
    print(f"Saved in {run}", flush=True)
    scorer = scorer_of(OpenRun(run, trust=trust), seed=0, progress=True)
    if not arguments.no_score:
        print("Scoring it (--no-score skips this)", flush=True)
        try:
            print(describe_evaluation(scorer.score(["random"], scorer.quick_games)))
            if scorer.has_model:
                with suppress(NotExactError):
                    print(describe_gains(marl.exploit(run, method="exact", trust=trust)))
        except MarlError as error:  # the training itself has succeeded
            say(f"marl: warning: the run could not be scored: {error}")
            return
    path = shlex.quote(str(run))
    print("Try next:")
    print(f"  marl evaluate {path} --games {scorer.careful_games}")
    if scorer.has_agents:
        print(f"  marl exploit {path}")
    print(f"  marl plot {path} --out curves.png")
    if scorer.can_render or scorer.has_model:
        print(f"  marl render {path} --out game.gif")


def _pick(arguments: Arguments, names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names.split()}


def _play_options(arguments: Arguments) -> dict[str, Any]:
    progress = not getattr(arguments, "json", False)
    return _pick(arguments, "seed backend device overrides trust") | {"progress": progress}


def _evaluate(arguments: Arguments) -> None:
    from marl.cli.reports import describe_evaluation

    def play() -> Any:
        against = arguments.against or ["random"]
        options = _pick(arguments, "games agent_returns") | _play_options(arguments)
        return marl.evaluate(arguments.run, against, **options)

    _report(arguments, play, describe_evaluation)


def _exploit(arguments: Arguments) -> None:
    from marl.cli.reports import describe_exploitability

    options = _pick(arguments, "run team method optimum steps games") | _play_options(arguments)
    _report(arguments, lambda: marl.exploit(**options), describe_exploitability)


def _report(arguments: Arguments, compute: Callable[[], Any], words: Callable[[Any], str]) -> None:
    with redirect_stdout(sys.stderr):  # an environment's prints must not spoil the JSON
        result = compute()
    print(json.dumps(result) if arguments.json else words(result))


def _render(arguments: Arguments) -> None:
    players = marl.render(
        **_pick(arguments, "run against out team noise"), **_play_options(arguments)
    )
    print(f"Wrote {arguments.out}")
    for team, player in players.items():
        print(f"  {team}: {player}")


def _export(arguments: Arguments) -> None:
    print(f"Wrote {marl.export(**_pick(arguments, 'run out team overrides trust'))}")


def _tournament(arguments: Arguments) -> None:
    from marl.analysis.figures import check_figure, plot_tournament
    from marl.cli.reports import describe_tournament
    from marl.evaluation.tournament import tournament

    def play() -> Any:
        check_figure(arguments.out)
        result = tournament(arguments.runs, games=arguments.games, **_play_options(arguments))
        if arguments.out:
            plot_tournament(result, arguments.out)
        return result

    _report(arguments, play, describe_tournament)


def _plot(arguments: Arguments) -> None:
    options = _pick(arguments, "runs out metric smooth title xlabel ylabel size csv")
    marl.plot(labels=_labels(arguments), progress=True, **options)
    print(f"Wrote {arguments.out}")


def _labels(arguments: Arguments) -> Any:
    if not arguments.rename:
        return arguments.labels
    if arguments.labels or len(dict(arguments.rename)) < len(arguments.rename):
        raise MarlError("give either --labels, or --rename once for each setting")
    return dict(arguments.rename)


def _sweep(arguments: Arguments) -> None:
    from marl.config.reader import read_text
    from marl.sweeps.grid import read_grid

    resources = read_text(arguments.resources or "{}", "--resources")
    if not isinstance(resources, dict):
        raise MarlError("--resources must be like '{timeout_min: 60, slurm_partition: cpu}'")
    grid = read_grid([*arguments.overrides, *_flags(arguments)])
    options = "out seeds jobs on trust accept_changes"
    # A scheduler's SIGTERM lets the runs save, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        marl.sweep(arguments.config, grid, resources=resources, **_pick(arguments, options))
    finally:
        signal.signal(signal.SIGTERM, before)
    print(f"Try next:\n  marl compare {shlex.quote(str(arguments.out))}")


def _compare(arguments: Arguments) -> None:
    from marl.cli.reports import describe_comparison

    options = _pick(arguments, "runs metric direction games out size csv trust")
    options["labels"] = _labels(arguments)
    _report(
        arguments, lambda: marl.compare(progress=not arguments.json, **options), describe_comparison
    )


def _config(arguments: Arguments) -> None:
    from marl.config.loading import dump_config, presets, without_secrets

    if arguments.config or arguments.overrides:
        from marl.training.game_defaults import GameDefaults

        config = _load(arguments)
        with redirect_stdout(sys.stderr):  # what a game's module prints is no part of the config
            config = GameDefaults(may_make=False).fill_in(config)
        print(dump_config(without_secrets(config)), end="")
        return
    for name, path in presets().items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:<22}{summary}")


def _load_new(arguments: Arguments) -> "marl.Config":
    if not (arguments.config or arguments.overrides):
        raise MarlError("name a preset (`marl config` lists them), a YAML file, or env.id=GAME")
    return _load(arguments)


def _load(arguments: Arguments) -> "marl.Config":
    return marl.load_config(arguments.config, *arguments.overrides, *_flags(arguments))


def _flags(arguments: Arguments) -> list[str]:
    flags = {name: getattr(arguments, name, None) for name in ("backend", "seed", "steps")}
    return [f"{name}={value}" for name, value in flags.items() if value is not None]


COMMANDS = {
    "train": _train,
    "solve": _solve,
    "resume": _resume,
    "evaluate": _evaluate,
    "exploit": _exploit,
    "render": _render,
    "export": _export,
    "tournament": _tournament,
    "sweep": _sweep,
    "compare": _compare,
    "plot": _plot,
    "config": _config,
}
