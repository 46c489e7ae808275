"""One game as an animated GIF."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from marl.envs.teams import Game
from marl.errors import MarlError, blaming
from marl.evaluation.matches import Contestant, Venue
from marl.evaluation.scores import open_run
from marl.runs.files import writing
from marl.runs.folder import PathLike, RunFolder

MAX_FRAMES = 300  # a longer game is thinned out
MAX_SIDE = 720
FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 100, 1500


def render(
    run: PathLike, against: str, out: Path, seed: int, backend: str | None, overrides: Sequence[str]
) -> None:
    if out.suffix.lower() != ".gif":
        raise MarlError(f"--out must name a .gif file, got {out}")
    config, engine = open_run(run, backend, overrides)
    venue = Venue(config, seed)
    if not venue.can_render:
        raise MarlError("the environment's metadata lists no 'rgb_array' among its render_modes")
    ours, theirs = Contestant(RunFolder(run).path, engine), Contestant(against, engine)
    cast = venue.sides(ours, theirs)
    if not venue.has_sides:
        cast = {t.name: ours if ours.saved and ours.saved.plays(t) else theirs for t in venue.teams}
    film = _Film()
    venue.play(cast, 1, film.shoot, render_mode="rgb_array")
    first, *rest = film.frames()
    durations = [FRAME_MILLISECONDS] * len(rest) + [LAST_FRAME_MILLISECONDS]
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        first.save(
            out, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True
        )


class _Film:
    def __init__(self) -> None:
        self._kept: list[Image.Image] = []
        self._shots, self._stride = 0, 1
        self._last: Image.Image

    def shoot(self, game: Game) -> None:
        with blaming("the environment's render"):
            pixels = game.env.render()
            self._last = Image.fromarray(pixels)
        self._last.thumbnail((MAX_SIDE, MAX_SIDE))
        if self._shots % self._stride == 0:
            self._kept.append(self._last)
        if len(self._kept) > MAX_FRAMES:
            self._kept, self._stride = self._kept[::2], self._stride * 2
        self._shots += 1

    def frames(self) -> list[Image.Image]:
        return self._kept if self._kept[-1] is self._last else [*self._kept, self._last]
