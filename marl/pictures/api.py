"""`marl.render`: records one game of a run, or draws a modelled game's crowd."""

from collections.abc import Sequence
from pathlib import Path

from marl.envs.adapters.lookup import Factory
from marl.equilibria.flows import along, exact_limit
from marl.errors import MarlError
from marl.evaluation.contestants import Entrant
from marl.evaluation.matches import Evaluator
from marl.pictures.video import Film, record
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun, with_room_for_entities

STEP_MILLISECONDS = 250  # of a crowd's animation


@with_room_for_entities
def render(
    run: PathLike,
    out: PathLike,
    against: Entrant | None = None,
    *,
    seed: int = 0,
    noise: Sequence[int] | None = None,
    backend: str | None = None,
    overrides: str | Sequence[str] = (),
    team: str | None = None,
    device: str | None = None,
    env: Factory | None = None,
    progress: bool = False,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> dict[str, str]:
    """Save a picture of a trained run to `out`, and return a dict of who played each team.

    A .gif records one episode, as the environment renders it. The run plays `team`, if given. By
    default it plays the teams that it trained, but only one side in a game of mirror-image armies
    such as MAgent's battle. The remaining teams are played by `against`, which is another run or a
    scripted policy, by default "random".

    In a `MeanFieldGame`, it draws where an infinite crowd goes under the run's policy: as an image,
    such as a .png, or as a .gif if the game has no `render` of its own. In a `CommonNoiseGame` it
    follows the history in `noise`, and by default two that differ much, which `seed` samples.

    `overrides` change the environment or how the run plays, as in "env.kwargs.map_size=80", and
    `env` is a function that makes an environment in place of the run's own. If the run had a custom
    `network`, `mean_field` estimator or `algorithm`, pass it again, or it is imported by its saved
    name. `trust` allows importing any code that the run names.
    """
    out = Path(out).expanduser()
    is_gif = out.suffix.lower() == ".gif"
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts, trust=trust)
    with Evaluator(opened, seed, env, progress) as evaluator:
        if noise is not None and not evaluator.model:
            raise MarlError("only a marl.CommonNoiseGame has a noise to follow; leave it out")
        if evaluator.model and not (is_gif and evaluator.can_render and noise is None):
            if against or team:
                raise MarlError(
                    "the whole crowd follows the run, so leave out --against and --team"
                )
            _draw_crowd(opened, evaluator, out, noise, seed)
            return {each.name: opened.name for each in evaluator.teams}
        if not is_gif:
            raise MarlError(f"--out must name a .gif file, got {out}")
        return record(opened, evaluator, out, against, team)


def _draw_crowd(
    run: OpenRun, evaluator: Evaluator, out: Path, noise: Sequence[int] | None, seed: int
) -> None:
    # Matplotlib is slow to import, and recording a game does not need it.
    from marl.analysis.figures import IMAGE_SUFFIXES, save_figure
    from marl.pictures.crowd import contrasting, frames, still

    is_gif = out.suffix.lower() == ".gif"
    if not (is_gif or out.suffix.lower() in IMAGE_SUFFIXES):
        raise MarlError(f"--out must end in one of .gif, {', '.join(IMAGE_SUFFIXES)}, got {out}")
    with exact_limit(run, evaluator) as (model, strategy):
        is_chosen = noise is not None or model.noises == 1
        histories = [noise] if is_chosen else contrasting(model, strategy, seed)
        flows = [along(model, strategy, history) for history in histories]
    if not is_gif:
        save_figure(still(model, flows), out)
        return
    film = Film()
    for frame in frames(model, flows):
        film.shoot(frame)
    film.save(out, STEP_MILLISECONDS)
