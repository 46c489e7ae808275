"""Records one game as an animated GIF."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from marl.envs.spec.teams import team_named
from marl.errors import MarlError
from marl.evaluation.contestants import Contestant, Entrant, find_contestant, own_contestant
from marl.evaluation.matches import Evaluator
from marl.runs.files import replace_bytes
from marl.runs.opening import OpenRun

MAX_FRAMES = 300  # a longer game is thinned out
MAX_SIDE = 720
FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 100, 1500


def record(
    run: OpenRun, evaluator: Evaluator, out: Path, against: Entrant | None, team: str | None
) -> dict[str, str]:
    """Play one episode of `run` in `evaluator`'s game, and save it as the GIF `out`.

    `against` and `team` are as in `marl.render`. Returns who played each team.
    """
    if not evaluator.can_render:
        raise MarlError(
            "the environment's metadata lists no 'rgb_array' among its render_modes, "
            "or as a BatchedEnv it has no render(game)"
        )
    ours, theirs = own_contestant(run), find_contestant(run, against or "random")
    our_teams = _our_teams(evaluator, ours, theirs if against else None, team)
    players = {t.name: ours if t.name in our_teams else theirs for t in evaluator.teams}
    if theirs not in players.values() and theirs.name != "random":
        warnings.warn(f"the game has no team left for {theirs.name} to play", stacklevel=3)
    evaluator.play(players, 1, (film := Film()).shoot)
    film.save(out, FRAME_MILLISECONDS)
    return {name: contestant.name for name, contestant in players.items()}


def _our_teams(
    evaluator: Evaluator, ours: Contestant, theirs: Contestant | None, chosen: str | None
) -> list[str]:
    """Return the names of the teams that the recorded run controls in a video.

    `ours` is the run's player. `theirs` is the opponent that the user asked for and `chosen` the
    team, and either may be None.

    In a game of two mirror-image armies, the run takes the chosen team's whole army, by default the
    first. In other games it takes the chosen team, by default every team that it trained. If that
    default would leave the requested opponent nothing to play, the run gives up at least one team,
    provided that it has several.
    """
    names = [team.name for team in evaluator.teams]
    chosen = None if chosen is None else team_named(chosen, evaluator.teams).name
    if evaluator.is_mirrored:
        return next(side for side in evaluator.sides if chosen is None or chosen in side)
    if chosen is not None:
        return [chosen]
    trained = [team.name for team in evaluator.teams if ours.plays(team)]
    if theirs is None or trained != names:
        return trained
    return [team.name for team in evaluator.teams if not theirs.plays(team)] or trained[:1]


class Film:
    """The frames of a game that is being recorded as a GIF.

    Whenever there are more than `MAX_FRAMES`, it drops every other one and halves its sampling
    rate.
    """

    def __init__(self) -> None:
        self._kept: list[Image.Image] = []
        self._shots, self._stride = 0, 1
        self._last: Image.Image

    def shoot(self, frame: Any) -> None:
        self._last = _picture(frame)
        self._last.thumbnail((MAX_SIDE, MAX_SIDE))
        if self._kept and self._last.size != self._kept[0].size:
            self._last = self._last.resize(self._kept[0].size)
        if self._shots % self._stride == 0:
            self._kept.append(self._last)
        if len(self._kept) > MAX_FRAMES:
            self._kept, self._stride = self._kept[::2], self._stride * 2
        self._shots += 1

    def save(self, out: Path, milliseconds: int) -> None:
        """Write the GIF `out`, in which each frame but the last takes `milliseconds`."""
        first, *rest = self._kept if self._kept[-1] is self._last else [*self._kept, self._last]
        durations, gif = [milliseconds] * len(rest) + [LAST_FRAME_MILLISECONDS], BytesIO()
        first.save(gif, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        replace_bytes(out, gif.getvalue())


def _picture(frame: Any) -> Image.Image:
    """Convert what an environment's `render` returned to an RGB image, with transparency as white.

    The image is a copy, since the environment may reuse its buffer.
    """
    frame = frame.detach().cpu() if hasattr(frame, "detach") else frame
    pixels = np.asarray(frame.convert("RGBA") if isinstance(frame, Image.Image) else frame)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not (is_image and pixels.size and pixels.dtype.kind in "buif"):
        got = f"an array of shape {pixels.shape}" if pixels.ndim else f"{frame!r:.40}"
        raise MarlError(
            "with render_mode='rgb_array', the environment's render() must return a "
            f"[height, width, 3] array of numbers, but it returned {got}"
        )
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float32))
        # Below 2, so that fractions which overshoot 1 a little do not turn the frame black.
        is_share = pixels.dtype.kind in "bf" and values.max() < 2
        pixels = (values * 255 if is_share else values).clip(0, 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
