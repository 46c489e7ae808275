"""Figures that rank: a comparison of settings, and a tournament's heat map."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from marl.analysis.figures import Size, as_text, largest_size, save_figure, save_table
from marl.cli.reports import ranked
from marl.evaluation.scores import Record
from marl.runs.folder import PathLike


def plot_comparison(
    result: Record, out: PathLike | None, csv: PathLike | None, size: Size | None
) -> None:
    """Each setting's seeds and interval, and beside them the chance that it beats each other."""
    if out:
        save_figure(_comparison_figure(result, size), out)
    rows = [
        (own["label"], "", own["iqm"], *(own["interval"] or (math.nan, math.nan)))
        for game in ranked(result).values()
        for own in game[::-1]
    ]
    for pair in result["beats"]:
        numbers = (
            (pair["probability"], *pair["interval"]) if pair["interval"] else (math.nan, "", "")
        )
        rows.append((pair["setting"], pair["other"], *numbers))
    save_table([("setting", "beats", "value", "low", "high"), *rows], csv)


def _comparison_figure(result: Record, size: Size | None) -> Figure:
    """Games that are not pooled each get a row of panels, since their scales differ."""
    games, figure = ranked(result), Figure(layout="constrained")
    counts = list(map(len, games.values()))
    widths = (4, max(2, 0.42 * max(counts)))
    panels = figure.subplots(
        len(games), 2, sharey="row", squeeze=False, width_ratios=widths, height_ratios=counts
    )
    chances = {
        (p["setting"], p["other"]): p["probability"] for p in result["beats"] if p["interval"]
    }
    metric, texts = result["metric"] + ", normalised by game" * bool(result["normalisation"]), []
    metric += ", lower is better" if result["direction"] == "min" else ""
    for (left, right), settings in zip(panels, games.values(), strict=True):
        places = range(1, len(settings) + 1)
        names = [
            as_text(f"{place}. {own['label']}", own["label"] != own["automatic_label"])
            for place, own in enumerate(settings, 1)
        ]
        left.set_yticks(places, [name["text"] for name in names])
        for tick, name in zip(left.yaxis.get_major_ticks(), names, strict=True):
            texts.append(tick.label1)
            tick.label1.set(**name)
        for row, own in enumerate(settings, 1):
            if own["interval"]:
                left.barh(row, np.ptp(own["interval"]), 0.6, own["interval"][0], alpha=0.3, fc="C0")
            left.plot(own["values"], [row] * len(own["values"]), "C0.")
            left.plot(own["iqm"], row, "k|", markersize=18)
            for column, other in enumerate(settings, 1):
                if other is not own:
                    chance = chances.get((own["label"], other["label"]))
                    cell = "?" if chance is None else f"{chance:.2f}"
                    right.text(column, row, cell, ha="center", va="center", in_layout=False)
        left.use_sticky_edges = False
        left.set_ylim(len(settings) + 0.5, 0.5)
        left.set_xlabel(f"{metric}:\ninterquartile mean, 95% interval", parse_math=False)
        caveat = "\n(?: a single seed)" * (len(chances) < len(result["beats"]))
        right.set(xticks=places, xlim=(0.5, len(settings) + 0.5))
        right.set(xlabel="probability of beating" + caveat, visible=len(settings) > 1)
    width, height = largest_size(texts, figure.dpi)
    fitting = (width + sum(widths) + 0.6, len(games) + max(0.4, height + 0.1) * sum(counts))
    figure.set_size_inches(fitting if size is None else size)
    return figure


def plot_tournament(result: Record, out: Path) -> None:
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
