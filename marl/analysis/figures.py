"""Draws the results of `marl.compare` and of tournaments, and writes image and CSV files."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from marl.core.metrics import SIGNS
from marl.errors import MarlError
from marl.evaluation.scores import Record
from marl.runs.files import replace_bytes, save_table
from marl.runs.folder import PathLike

Size = tuple[float, float]  # width and height, in inches
IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
MAX_INCHES, LINE_LENGTH = 100, 70


def plot_comparison(
    result: Record, out: PathLike | None, csv: PathLike | None, size: Size | None
) -> None:
    """Draw `marl.compare`'s `result` as the image `out`, and write its numbers to `csv`.

    For each group of runs that differ only in seed, the figure shows the seeds' values, their 95%
    interval, and the probability of beating each other group. A file that is None is not written.
    `size` is the width and height in inches, or None to fit the contents.
    """
    if out:
        save_figure(_comparison_figure(result, size), out)
    rows = [
        (setting["label"], "", setting["iqm"], *(setting["interval"] or (math.nan, math.nan)))
        for game in ranked(result).values()
        for setting in game[::-1]
    ]
    for pair in result["beats"]:
        numbers = (
            (pair["probability"], *pair["interval"]) if pair["interval"] else (math.nan, "", "")
        )
        rows.append((pair["setting"], pair["other"], *numbers))
    save_table([("setting", "beats", "value", "low", "high"), *rows], csv)


def ranked(result: Record) -> dict[str, list[Record]]:
    """Rank the groups of runs in a comparison by their interquartile mean, best first.

    `result` is the dict that `marl.compare` returned. The rankings are returned as lists, by
    environment name. If scores were pooled across environments, they share one ranking, whose key
    lists all their names.
    """
    games: dict[str, list[Record]] = {}
    for setting in result["settings"]:
        games.setdefault(", ".join(sorted(setting["games"])), []).append(setting)
    sign = -SIGNS[result["direction"]]
    return {game: sorted(part, key=lambda s: sign * s["iqm"]) for game, part in games.items()}


def _comparison_figure(result: Record, size: Size | None) -> Figure:
    """Return a figure of each config's scores, and its probability of beating each other config.

    `result` is the dict that `marl.compare` returned. Unless scores were normalised and pooled,
    each environment gets its own row of panels, since their scales differ. `size` is the width and
    height in inches, or None to fit the contents.
    """
    games, figure = ranked(result), Figure(layout="constrained")
    counts = list(map(len, games.values()))
    widths = (4, max(2, 0.42 * max(counts)))
    panels = figure.subplots(
        len(games), 2, sharey="row", squeeze=False, width_ratios=widths, height_ratios=counts
    )
    probabilities = {
        (p["setting"], p["other"]): p["probability"] for p in result["beats"] if p["interval"]
    }
    metric, texts = result["metric"], []
    metric += ", normalised by game" if result["normalisation"] else ""
    metric += ", lower is better" if result["direction"] == "min" else ""
    for (left, right), settings in zip(panels, games.values(), strict=True):
        places = range(1, len(settings) + 1)
        names = [
            as_text(f"{place}. {setting['label']}", setting["label"] != setting["automatic_label"])
            for place, setting in enumerate(settings, 1)
        ]
        left.set_yticks(places, [name["text"] for name in names])
        for tick, name in zip(left.yaxis.get_major_ticks(), names, strict=True):
            texts.append(tick.label1)
            tick.label1.set(**name)
        for row, setting in enumerate(settings, 1):
            if interval := setting["interval"]:
                left.barh(row, np.ptp(interval), 0.6, interval[0], alpha=0.3, fc="C0")
            left.plot(setting["values"], [row] * len(setting["values"]), "C0.")
            left.plot(setting["iqm"], row, "k|", markersize=18)
            for column, other in enumerate(settings, 1):
                if other is not setting:
                    probability = probabilities.get((setting["label"], other["label"]))
                    cell = "?" if probability is None else f"{probability:.2f}"
                    right.text(column, row, cell, ha="center", va="center", in_layout=False)
        left.use_sticky_edges = False
        left.set_ylim(len(settings) + 0.5, 0.5)
        left.set_xlabel(f"{metric}:\ninterquartile mean, 95% interval", parse_math=False)
        caveat = "\n(?: a single seed)" if len(probabilities) < len(result["beats"]) else ""
        right.set(xticks=places, xlim=(0.5, len(settings) + 0.5))
        right.set(xlabel="probability of beating" + caveat, visible=len(settings) > 1)
    width, height = largest_size(texts, figure.dpi)
    fitting = (width + sum(widths) + 0.6, len(games) + max(0.4, height + 0.1) * sum(counts))
    figure.set_size_inches(fitting if size is None else size)
    return figure


def plot_tournament(result: Record, out: Path) -> None:
    """Save a heat map of each run's win rate against each other, best first, to the image `out`.

    `result` is the dict that `tournament` returned. A draw counts as half a win.
    """
    order = np.argsort(result["ratings"])[::-1]
    rates = np.array(result["win_rates"])[np.ix_(order, order)]
    names = [Path(result["runs"][index]).name for index in order]
    if len(set(names)) < len(names):  # as with checkpoints of several runs at one step
        names = [result["runs"][index] for index in order]
    side = 3 + 0.4 * len(order)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(rates, cmap="RdBu", vmin=-0.25, vmax=1.25)
    for (row, column), rate in np.ndenumerate(rates):
        if row != column:
            axes.text(column, row, f"{rate:.0%}", ha="center", va="center", fontsize="small")
    rated = [f"{name} ({result['ratings'][i]:+.0f})" for name, i in zip(names, order, strict=True)]
    axes.set_xticks(range(len(order)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(order)), rated, parse_math=False)
    axes.set_title(f"Row's score against column, {result['games']} games a pair")
    save_figure(figure, out)


def check_figure(out: PathLike | None, size: Size | None = None) -> None:
    """Raise a `MarlError` if the image `out` has an unsupported suffix, or `size` is out of range.

    `size` is a width and a height in inches. Call it first, so that no work is wasted.
    """
    if out and Path(out).suffix.lower() not in IMAGE_SUFFIXES:
        raise MarlError(f"--out must end in one of {', '.join(IMAGE_SUFFIXES)}, got {out}")
    with suppress(TypeError):
        if size is None or (len(size) == 2 and all(1 <= side <= MAX_INCHES for side in size)):
            return
    raise MarlError(f"size is a width and a height from 1 to {MAX_INCHES} inches, got {size}")


def as_text(words: str, is_given: bool) -> dict[str, Any]:
    """The keyword arguments with which a Matplotlib `Text` shows `words`.

    If the user wrote the words (`is_given`) and they hold valid $...$ maths, they are typeset as
    maths. Any other text is shown literally, in lines of at most `LINE_LENGTH` characters.
    """
    if is_given and _is_math(words):
        return {"text": words, "parse_math": True}
    lines = (textwrap.fill(line, LINE_LENGTH, break_on_hyphens=False) for line in words.split("\n"))
    return {"text": "\n".join(lines), "parse_math": False}


def _is_math(words: str) -> bool:
    if not re.search(r"\\\$|\$(?!\d)", words):  # no dollar signs, or only prices
        return False
    try:
        for line in words.split("\n"):
            MathTextParser("path").parse(line)
    except ValueError:
        return False
    return True


def largest_size(parts: Iterable[Artist], dpi: float) -> Size:
    """The largest width and the largest height among `parts` of a figure, in inches."""
    return tuple(np.max([part.get_window_extent().size for part in parts], axis=0) / dpi)


def save_figure(figure: Figure, out: PathLike | None) -> None:
    """Write `figure` to `out`, if given. The image is enlarged if its text would be cut off."""
    if not out:
        return
    # Each file type measures text in its own way, so the check needs the renderer that drew it.
    boxes = []

    def measure(event: Any) -> None:
        boxes.append(figure.get_tightbbox(event.renderer))

    listener = figure.canvas.mpl_connect("draw_event", measure)
    image = _rendered(figure, Path(out), None)
    figure.canvas.mpl_disconnect(listener)
    page = figure.bbox_inches.padded(0.02)
    if not (page.contains(*boxes[-1].min) and page.contains(*boxes[-1].max)):
        warnings.warn(f"{out} is enlarged, since its text does not fit its size", stacklevel=1)
        image = _rendered(figure, Path(out), "tight")
    replace_bytes(Path(out), image)


def _rendered(figure: Figure, out: Path, box: str | None) -> bytes:
    # Publishers refuse the Type 3 fonts that a PDF would otherwise get.
    with io.BytesIO() as image, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=out.suffix[1:].lower(), dpi=110, bbox_inches=box)
        return image.getvalue()
