"""The subcommands and options that the `marl` command takes."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import marl


def _whole_number(text: str) -> int:
    from marl.config.section import Ambiguous

    try:
        Ambiguous.refuse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None
    with suppress(ValueError):
        if text.isdecimal() or (float(text).is_integer() and float(text) >= 0):
            return int(text) if text.isdecimal() else int(float(text))
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 up")


_OPTIONS: dict[str, dict[str, Any]] = {
    "config": {"help": "a preset's name or a YAML file", "nargs": "?"},
    "run": {"help": "a run folder, one of its checkpoints/step-N, or champion"},
    "runs": {"help": "run folders", "nargs": "+", "metavar": "run"},
    "--backend": {"help": "torch or tensorflow"},
    "--device": {"help": "cpu, gpu or auto (default: cpu if the run was set to it, else auto)"},
    "--no-score": {"action": "store_true", "help": "do not score the run at the end"},
    "--trust": {"action": "store_true", "help": "import and call whatever code the runs name"},
    "--direction": {
        "choices": ("max", "min"),
        "help": "whether a higher or a lower metric is better (default: by its name)",
    },
    "--accept-changes": {
        "action": "store_true",
        "help": "resume though the game or a part has changed, or the game's state is lost",
    },
    "--team": {"help": "the team that the run plays; the opponent plays the others"},
    "--seed": {"type": _whole_number, "help": "fixes every random choice"},
    "--steps": {"type": _whole_number, "help": "the run's total of actions by learning agents"},
    "--replicas": {"type": _whole_number, "help": "data-parallel devices on this machine"},
    "--agent-returns": {
        "action": "store_const",
        "const": True,
        "help": "with --json, give each agent's return even in a game of over 100,000",
    },
    "--games": {
        "type": _whole_number,
        "help": "games against each opponent (default: 20, or 200,000 auctions)",
    },
    "--against": {"help": "random (the default), rush, champion, module:function or a run folder"},
    "--method": {"default": "auto", "help": "exact, learned, or auto for exact where it can be"},
    "--goal": {
        "choices": ("equilibrium", "optimum"),
        "help": "what the crowd will do (the default), or what would be best for all",
    },
    "--noise": {
        "nargs": "+",
        "type": _whole_number,
        "help": "a history of the common noise, with one for each step (default: two that differ)",
    },
    "--optimum": {"help": "a solved optimum of the same game, to place the run's return against"},
    "--json": {"action": "store_true", "help": "print one JSON object and nothing else"},
    "--metric": {"help": "a name in metrics.jsonl (default: the learning teams' return)"},
    "--seeds": {
        "type": _whole_number,
        "default": 1,
        "help": "how many seeds, counting up from the config's",
    },
    "--jobs": {"type": _whole_number, "help": "runs at a time (default: one a core)"},
    "--on": {"default": "local", "help": "where the runs train: local, ray or slurm"},
    "--resources": {"help": "Ray's task options or submitit's parameters, as {key: value, ...}"},
    "--smooth": {
        "type": _whole_number,
        "default": 1,
        "help": "average each curve over this many logged points",
    },
    "--labels": {
        "nargs": "+",
        "help": "a label for each setting: by name, or in the order of the runs",
    },
    "--rename": {
        "nargs": 2,
        "action": "append",
        "metavar": ("SETTING", "LABEL"),
        "help": "label one setting, named by its value or its automatic label; may be repeated",
    },
    "--size": {
        "nargs": 2,
        "type": float,
        "metavar": ("WIDTH", "HEIGHT"),
        "help": "the figure's size, in inches",
    },
    "--title": {"help": "the figure's title"},
    **{f"--{axis}label": {"help": f"the label of the {axis} axis"} for axis in "xy"},
    "--csv": {"type": Path, "help": "a file for the plotted numbers"},
    "--out": {"type": Path, "help": "where to write"},
}


def make_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Build the `marl` command's parser, and return it with a dict of its subcommands' parsers."""
    parser = argparse.ArgumentParser(prog="marl", description=marl.__doc__)
    parser.add_argument("--version", action="version", version=f"marl {marl.__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    def add(verb: str, summary: str, options: str, **changes: Any) -> None:
        command = commands.add_parser(verb, help=summary, description=summary)
        command.set_defaults(command=verb)
        for name in options.split():
            if name == "key=value":
                command.epilog = "key.path=value changes a setting, anywhere on the line."
                command.set_defaults(overrides=[])
            else:
                command.add_argument(
                    name, **_OPTIONS[name] | changes.get(name.lstrip("-").replace("-", "_"), {})
                )

    seed, needed = {"default": 0}, {"required": True}
    add(
        "train",
        "train a new run",
        "config --backend --seed --steps --out --no-score --trust key=value",
    )
    add(
        "solve",
        "compute a modelled game's equilibrium or optimum, as a new run",
        "config --goal --backend --seed --steps --out --json key=value",
        steps={"help": "the most iterations (default: by the size of the game)"},
    )
    add(
        "resume",
        "carry on from a run's last checkpoint",
        "run --backend --steps --replicas --no-score --trust --accept-changes",
    )
    add(
        "evaluate",
        "score a run",
        "run --against --games --seed --backend --device --json --agent-returns --trust key=value",
        against={"nargs": "+", "action": "extend"},
        seed=seed,
    )
    add(
        "exploit",
        "measure exploitability: how far a run is from a Nash equilibrium",
        "run --team --method --optimum --steps --games --seed --backend --device --json --trust "
        "key=value",
        team={"help": "whose agent deviates (default: each team that learned, in turn)"},
        steps={"help": "how long the best response learns (default: until it stops improving)"},
        games={
            "help": "games that score the best response (default: about as many as it may learn in)"
        },
        seed=seed,
    )
    add(
        "render",
        "record one game as a GIF, or draw a modelled game's crowd",
        "run --against --team --noise --seed --backend --device --out --trust key=value",
        against={"help": "random, rush, champion, module:function or a run folder"},
        seed=seed,
        out=needed,
    )
    add(
        "export",
        "write a policy as an ONNX graph",
        "run --team --out --trust key=value",
        team={"help": "whose policy, if the run learned several"},
        out=needed,
    )
    add(
        "tournament",
        "play runs against each other on both sides",
        "runs --games --seed --backend --device --json --out --trust key=value",
        seed=seed,
        out={"help": "where to draw the heat map, if anywhere"},
    )
    add(
        "sweep",
        "train a grid, such as key=a,b, over seeds; run it again to carry on",
        "config --seeds --jobs --on --resources --backend --seed --steps --out --trust "
        "--accept-changes key=value",
        accept_changes={"help": "resume runs even if their games' state is lost"},
        out=needed,
    )
    several = {"help": "run folders, or a sweep's"}
    add(
        "compare",
        "say which setting is better, over seeds",
        "runs --metric --direction --games --labels --rename --size --json --out --csv --trust",
        runs=several,
        metric={"help": "a name in metrics.jsonl (default: the evaluated score), or tournament"},
        out={"help": "where to draw it, if anywhere"},
    )
    add(
        "plot",
        "draw learning curves, with a band over seeds",
        "runs --metric --smooth --labels --rename --title --xlabel --ylabel --size --out --csv",
        runs=several,
        out=needed,
    )
    add("config", "list the presets, or print one resolved", "config key=value")
    return parser, commands.choices


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the command-line arguments `argv`, or `sys.argv` if that is None.

    In the namespace returned, `command` is the subcommand's name, and `overrides` lists the
    arguments that set config values, such as "learner.gamma=0.9".
    """
    parser, commands = make_parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    start = next((index for index, word in enumerate(words) if word in commands), None)
    # Where a command takes no settings, a word such as N=100 may be an option's value.
    is_plain = start is not None and commands[words[start]].get_default("overrides") is None
    pairs = zip(["", *words], words[:start] if is_plain else words, strict=False)
    overrides = [word for before, word in pairs if _is_override(before, word)]
    words = [word for word in words if word not in overrides]
    if is_plain:
        known, unknown = parser.parse_known_args(words)
        loose = [*getattr(known, "runs", ()), getattr(known, "run", ""), *unknown]
        if strays := overrides + [word for word in loose if _is_override("", word)]:
            parser.error(f"this command takes no settings, but got {strays[0]}")
    arguments = parser.parse_args(words)
    arguments.overrides = overrides
    return arguments


def _is_override(before: str, word: str) -> bool:
    if "=" not in word or word.startswith("-") or before == "--out":
        return False
    from marl.config.loading import is_override

    return is_override(word)
