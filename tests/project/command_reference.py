"""Writes docs/commands.md from the parser: python -m tests.project.command_reference."""

from marl.cli.arguments import make_parsers
from tests.helpers import ROOT

PAGE = ROOT / "docs/commands.md"
INTRODUCTION = """# Commands

This page is made from the command line's parser, and `marl COMMAND --help` says the same.
`marl --version` prints the version. A mistake exits with status 2 and a message: see
[common errors](errors.md). Where a command takes `key=value`, those [settings](configuration.md)
may stand anywhere on the line.
"""


def reference():
    return "\n".join([INTRODUCTION, *(section(*each) for each in make_parsers()[1].items())])


def section(name, parser):
    actions = [action for action in parser._actions if action.dest != "help"]
    usage = [spelt(action) for action in actions if not action.option_strings or action.required]
    usage += ["[options]"] if any(action.option_strings for action in actions) else []
    usage += ["[key=value ...]"] if parser.epilog else []
    summary = parser.description[0].upper() + parser.description[1:]
    rows = "".join(f"| `{spelt(action)}` | {meaning(action)} |\n" for action in actions)
    return (
        f"## marl {name}\n\n{summary}: `marl {name} {' '.join(usage)}`\n\n"
        f"| Argument | Meaning |\n|---|---|\n{rows}"
    )


def spelt(action):
    value = action.metavar or action.dest
    value = (" ".join(value) if isinstance(value, tuple) else value).upper()
    value = {0: "", "+": f"{value} ...", "?": f"[{value}]"}.get(action.nargs, value)
    return " ".join([*action.option_strings, value]).strip()


def meaning(action):
    has_default = action.default is not None and action.nargs != 0
    return action.help + (f" (default: {action.default})" if has_default else "")


if __name__ == "__main__":
    PAGE.write_text(reference())
