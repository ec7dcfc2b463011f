"""The decode results as a bar chart, in colours that show on light and dark pages alike."""

from pathlib import Path

import matplotlib
from benchmark_cases import DECODE, OURS, PEER, Case, Figures
from matplotlib.figure import Figure
from matplotlib.patches import Patch

INK = "#767d86"  # a contrast above 4 with both white and GitHub's dark background
COLOURS = {OURS: "#e8590c", PEER: "#98a1ab"}
BAR = 0.36  # of the distance between rows


def label(case: Case) -> str:
    name = case.model.removeprefix(f"{case.shape} ")
    return f"{name}\nafter {case.n_prompt:,} tokens" if case.n_prompt else name


def draw(figures: Figures, path: Path) -> None:
    """A panel for each model, with a scale of its own. `path`'s ending chooses the format."""
    panels: dict[str, list[Case]] = {}
    for case in DECODE:
        if figures.value(case):
            panels.setdefault(case.shape, []).append(case)
    if not panels:
        raise ValueError("there is no decode result to draw; run the section 'decode'")

    heights = [len(cases) for cases in panels.values()]
    figure = Figure(
        figsize=(8, 0.6 + 0.58 * sum(heights) + 0.4 * len(heights)), layout="constrained"
    )
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for index, (shape, cases) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[index])
        for row, case in enumerate(cases):
            peer = figures.value(case, PEER)
            for engine, shift in [(OURS, -BAR / 2), (PEER, BAR / 2)]:
                if not (speed := figures.value(case, engine)):
                    continue
                ours = engine == OURS
                bar = axes.barh(row + shift, speed, 0.92 * BAR, color=COLOURS[engine])
                text = f"{speed:,.0f}" + (f"  ({speed / peer:.2f}×)" if ours and peer else "")
                colour, weight = (COLOURS[OURS], "bold") if ours else (INK, "normal")
                axes.bar_label(bar, [text], padding=4, color=colour, weight=weight)
        axes.set_title(shape, loc="left", color=INK, weight="bold", size=11)
        axes.set_yticks(range(len(cases)), [label(case) for case in cases])
        axes.tick_params(length=0, pad=6, labelcolor=INK, labelbottom=False)
        axes.spines[:].set_visible(False)
        axes.margins(x=0.26)
        axes.set_ylim(len(cases) - 0.5, -0.5)

    title = f"Decode, tokens a second, {figures.card}"
    figure.suptitle(title, x=0.01, ha="left", color=INK, weight="bold", size=12)
    keys = [Patch(color=colour, label=engine) for engine, colour in COLOURS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False, labelcolor=INK)
    with matplotlib.rc_context({"svg.hashsalt": "chart"}):  # the same figures give the same file
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None})
