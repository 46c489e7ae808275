"""`marl.export`, which writes a trained policy as an ONNX file."""

import json
from collections.abc import Sequence
from pathlib import Path

from marl.envs.spec.teams import TeamSpec, team_named
from marl.errors import MarlError
from marl.onnx.graph import Graph
from marl.onnx.metadata import describe
from marl.onnx.policy import build
from marl.registry import Part
from marl.runs.files import replace_bytes
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun
from marl.runs.policies import SavedPolicies


def export(
    run: PathLike,
    out: PathLike,
    *,
    team: str | None = None,
    overrides: str | Sequence[str] = (),
    network: Part = None,
    mean_field: Part = None,
    trust: bool = False,
) -> Path:
    """Export a trained policy to the ONNX file `out`, and return the file's path.

    `run` is the training run's folder. `team` says whose policy to export, if the run learned
    several. `overrides`, such as "play.temperature=1", change the action-selection settings that
    are saved in the file's metadata. If the run used a custom network or mean-action estimator that
    cannot be imported by name, pass it as `network` or `mean_field`. `trust` allows any code that
    the run's config names to be imported and called.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise MarlError(f"--out must name a .onnx file, got {out}")
    parts = {"network": network, "mean_field": mean_field}
    opened = OpenRun(run, overrides=overrides, parts=parts, trust=trust)
    if changed := sorted(key for key in opened.changed if key.startswith(("env.", "device"))):
        raise MarlError(f"'{changed[0]}' has no effect on an export; leave it out")
    saved = opened.saved(opened.folder, overridden=True)
    chosen = _choose_team(saved, team)
    policy = saved.policies[saved.owner(chosen).name]
    spaces, index = [team.action_space for team in saved.teams], saved.teams.index(chosen)
    graph = Graph(() if "raw_actions" in saved.quirks else spaces[index:] + spaces[:index])
    with opened.importing():
        outputs = build(graph, chosen, policy, opened.parts)
    facts = describe(saved.teams, chosen, policy.spec) | {"steps": opened.folder.result_steps}
    contents = graph.finish(outputs, {key: json.dumps(fact) for key, fact in facts.items()})
    replace_bytes(out, contents)
    return out


def _choose_team(saved: SavedPolicies, name: str | None) -> TeamSpec:
    if name is None and len(saved.policies) > 1:
        known = ", ".join(saved.policies)
        raise MarlError(f"{saved.source} has a policy for each of {known}: choose one with --team")
    return team_named(next(iter(saved.policies)) if name is None else name, saved.teams)
