"""Helpers for all plots: labels that are never read as maths, and atomic writing of files."""

import csv
import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from marl.errors import MarlError
from marl.runs.files import replace_bytes, replace_text
from marl.runs.folder import PathLike

Size = tuple[float, float]  # width and height, in inches
IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
MAX_INCHES, LINE_LENGTH = 100, 70
# What a spreadsheet would run: a cell that starts with one of these signs, unless it is a number.
_FORMULA = re.compile(
    r"(?![-+]\d*\.?\d+([eE][-+]?\d+)?\Z)(\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r])"
)


def check_figure(out: PathLike | None, size: Size | None = None) -> None:
    """Refuse a file type or a size that cannot be drawn, before any work is done."""
    if out and Path(out).suffix.lower() not in IMAGE_SUFFIXES:
        raise MarlError(f"--out must end in one of {', '.join(IMAGE_SUFFIXES)}, got {out}")
    with suppress(TypeError):
        if size is None or (len(size) == 2 and all(1 <= side <= MAX_INCHES for side in size)):
            return
    raise MarlError(f"size is a width and a height from 1 to {MAX_INCHES} inches, got {size}")


def as_text(words: str, is_given: bool) -> dict[str, Any]:
    """Matplotlib's properties for showing words. Only those that the caller gave can be maths."""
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
    """The largest width and the largest height among parts of a figure."""
    return tuple(np.max([own.get_window_extent().size for own in parts], axis=0) / dpi)


def save_figure(figure: Figure, out: PathLike | None) -> None:
    """Write the image. Where its text does not fit, it grows rather than cut any off."""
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


def save_table(rows: Iterable[Sequence[Any]], out: PathLike | None) -> None:
    """Write a CSV file, with an apostrophe before any text that would be taken for a formula."""
    if out:
        table = io.StringIO()
        csv.writer(table).writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )
        replace_text(Path(out), table.getvalue())
