"""The `marl` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import json
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import marl
from marl.errors import MarlError, Stopped
from marl.process import own_process

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    own_process()
    arguments = _parse(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader left, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
        return 1
    except MarlError as error:
        _say(f"error: {error}")
        return 2
    except Stopped as stop:
        if str(stop):
            _say(str(stop))
        return 128 + stop.signal
    except KeyboardInterrupt:
        _say("interrupted")
        return 128 + signal.SIGINT
    return 0


def _say(message: str) -> None:
    print(f"marl: {message}", file=sys.stderr)


def _train(arguments: Arguments) -> None:
    _conclude(marl.train(_load(arguments), arguments.out))


def _resume(arguments: Arguments) -> None:
    changes = {name: getattr(arguments, name) for name in ("backend", "steps", "replicas")}
    _conclude(marl.resume(arguments.run, **changes))


def _conclude(run: Path) -> None:
    from marl.evaluation.matches import Venue
    from marl.evaluation.reports import describe_evaluation
    from marl.training.api import is_first_process

    if is_first_process():
        print(f"Saved in {run}", flush=True)
        config = marl.load_config(run / "config.yaml")
        is_auction = config.algorithm == "fpi"
        try:
            evaluation = marl.evaluate(run, games=20_000 if is_auction else 10)
        except MarlError as error:  # the training itself has succeeded
            _say(f"warning: the run could not be scored: {error}")
            return
        print(describe_evaluation(evaluation), "Try next:", sep="\n")
        commands = ["evaluate {}" if is_auction else "evaluate {} --games 100"]
        commands.append("plot {} --out curves.png")
        if not is_auction and Venue(config, seed=0).can_render:
            commands.append("render {} --out game.gif")
        for command in commands:
            print("  marl", command.format(shlex.quote(str(run))))


def _evaluate(arguments: Arguments) -> None:
    from marl.evaluation.reports import describe_evaluation

    options = {name: getattr(arguments, name) for name in ("games", "seed", "backend", "overrides")}
    against = arguments.against or ["random"]
    _report(
        arguments, lambda: marl.evaluate(arguments.run, against, **options), describe_evaluation
    )


def _report(arguments: Arguments, compute: Callable[[], Any], words: Callable[[Any], str]) -> None:
    with redirect_stdout(sys.stderr):  # an environment's prints must not spoil the JSON
        result = compute()
    print(json.dumps(result) if arguments.json else words(result))


def _render(arguments: Arguments) -> None:
    from marl.evaluation.video import render

    options = {name: getattr(arguments, name) for name in ("seed", "backend", "overrides")}
    render(arguments.run, arguments.against, arguments.out, **options)
    print(f"Wrote {arguments.out}")


def _tournament(arguments: Arguments) -> None:
    from marl.evaluation.plots import check_image_path, plot_tournament
    from marl.evaluation.reports import describe_tournament
    from marl.evaluation.tournament import tournament

    def play() -> Any:
        if arguments.out:
            check_image_path(arguments.out)
        options = {name: getattr(arguments, name) for name in ("games", "seed", "backend")}
        result = tournament(arguments.runs, overrides=arguments.overrides, **options)
        if arguments.out:
            plot_tournament(result, arguments.out)
        return result

    _report(arguments, play, describe_tournament)


def _plot(arguments: Arguments) -> None:
    from marl.evaluation.plots import plot_curves

    plot_curves(arguments.runs, arguments.metric, arguments.out)
    print(f"Wrote {arguments.out}")


def _config(arguments: Arguments) -> None:
    from marl.config.loading import dump_config, presets

    if arguments.config or arguments.overrides:
        print(dump_config(_load(arguments)), end="")
        return
    for name, path in presets().items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:<22}{summary}")


def _load(arguments: Arguments) -> "marl.Config":
    flags = {name: getattr(arguments, name, None) for name in ("backend", "seed", "steps")}
    given = [f"{name}={value}" for name, value in flags.items() if value is not None]
    return marl.load_config(arguments.config, *arguments.overrides, *given)


def _whole_number(text: str) -> int:
    with suppress(ValueError):
        if text.isdecimal() or (float(text).is_integer() and float(text) >= 0):
            return int(text) if text.isdecimal() else int(float(text))
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 up")


_OPTIONS: dict[str, dict[str, Any]] = {
    "config": {"help": "a preset's name or a YAML file"},
    "run": {"help": "a run folder"},
    "runs": {"help": "run folders", "nargs": "+", "metavar": "run"},
    "--backend": {"help": "torch or tensorflow"},
    "--seed": {"type": _whole_number, "help": "fixes every random choice"},
    "--steps": {"type": _whole_number, "help": "the run's total of actions by learning agents"},
    "--replicas": {"type": _whole_number, "help": "data-parallel devices on this machine"},
    "--games": {"type": _whole_number, "help": "for each pairing (20), or of an auction (200,000)"},
    "--against": {"help": "random (the default), rush, module:function or a run folder"},
    "--json": {"action": "store_true", "help": "print one JSON object and nothing else"},
    "--metric": {"help": "a name in metrics.jsonl (default: the first return)"},
    "--out": {"type": Path, "help": "where to write"},
}


def _parse(argv: Sequence[str] | None) -> Arguments:
    parser = argparse.ArgumentParser(prog="marl", description=marl.__doc__)
    commands = parser.add_subparsers(required=True, metavar="command")

    def add(run: Callable[[Arguments], None], summary: str, options: str, **changes: Any) -> None:
        command = commands.add_parser(run.__name__[1:], help=summary, description=summary)
        command.set_defaults(command=run)
        for name in options.split():
            if name == "key=value":
                command.epilog = "key.path=value changes a setting, anywhere on the line."
                command.set_defaults(overrides=[])
            else:
                command.add_argument(name, **_OPTIONS[name] | changes.get(name.lstrip("-"), {}))

    seed, needed = {"default": 0}, {"required": True}
    add(_train, "train a new run", "config --backend --seed --steps --out key=value")
    add(_resume, "carry on from a run's last checkpoint", "run --backend --steps --replicas")
    add(
        _evaluate,
        "score a run",
        "run --against --games --seed --backend --json key=value",
        against={"nargs": "+", "action": "extend"},
        seed=seed,
    )
    add(
        _render,
        "record one game as a GIF",
        "run --against --seed --backend --out key=value",
        against={"default": "random"},
        seed=seed,
        out=needed,
    )
    add(
        _tournament,
        "play runs against each other on both sides",
        "runs --games --seed --backend --json --out key=value",
        seed=seed,
        out={"help": "where to draw the heat map, if anywhere"},
    )
    add(_plot, "draw learning curves, with a band over seeds", "runs --metric --out", out=needed)
    add(
        _config,
        "list the presets, or print one resolved",
        "config key=value",
        config={"nargs": "?"},
    )

    words = list(sys.argv[1:] if argv is None else argv)
    overrides = [
        w for before, w in zip(["", *words], words, strict=False) if _is_override(before, w)
    ]
    arguments = parser.parse_args([word for word in words if word not in overrides])
    if overrides and not hasattr(arguments, "overrides"):
        parser.error(f"this command takes no settings, but got {overrides[0]}")
    arguments.overrides = overrides
    return arguments


def _is_override(before: str, word: str) -> bool:
    """key.path=value, unless it is a path that happens to hold an equals sign."""
    key, equals, _ = word.partition("=")
    is_key = bool(equals) and not key.startswith("-") and "/" not in key
    return is_key and before != "--out" and not Path(word[:255]).exists()
