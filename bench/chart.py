"""The grid's ratios as a chart for the manual."""

from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

COLOURS = {"log_likelihood": "#0072b2", "viterbi": "#e69f00", "smooth": "#009e73"}


def draw(ratios: Mapping[tuple[str, str], float], path: Path) -> None:
    """`ratios` has one for each shape and call."""
    shapes = list(dict.fromkeys(shape for shape, _ in ratios))
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots()
    for offset, (task, colour) in enumerate(COLOURS.items(), -1):
        cells = {shapes.index(shape) + 0.29 * offset: ratio for (shape, call), ratio in ratios.items() if call == task}
        bars = axes.bar(list(cells), list(cells.values()), 0.27, color=colour, label=task)
        axes.bar_label(bars, fmt="%.0f", fontsize=8, padding=1)
    mean = geometric_mean(ratios.values())
    axes.axhline(mean, color="grey", linewidth=0.8, linestyle="--", zorder=0, label=f"geometric mean, {mean:.1f}")
    axes.set_xticks(range(len(shapes)), [shape.replace(", ", "\n").replace(" seq", "\nseq") for shape in shapes])
    axes.set(ylabel="Speed over the fastest peer's", yscale="log", ylim=(1, 1.5 * max(ratios.values())))
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.margins(x=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "grid"}):
        figure.savefig(path, metadata={"Date": None})
