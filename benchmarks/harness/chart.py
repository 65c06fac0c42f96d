"""The chart of docs/speed.md: a bar for each ratio to a peer, with its range and its targets."""

from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter

from benchmarks.harness.figures import SPEED_UP, digits

_FASTER, _SLOWER = "#3b7dbf", "#d9822b"


def draw(figures, path):
    ratios = [figure for figure in figures if figure.kind == SPEED_UP]
    canvas = Canvas(figsize=(9, 1.2 + 0.28 * len(ratios)), layout="constrained")
    axes = canvas.subplots()
    for place, one in enumerate(ratios):
        axes.barh(place, one.value - 1, 0.6, left=1, color=_FASTER if one.value >= 1 else _SLOWER)
        extremes = min(one.theirs) / max(one.ours), max(one.theirs) / min(one.ours)
        axes.plot(extremes, [place] * 2, color="black", linewidth=0.8)
        where = axes.get_yaxis_transform()
        axes.text(1.01, place, f"{digits(one.value)}x", transform=where, va="center")
    for target, marker in (("must", "D"), ("aim", "o")):
        places = [place for place, one in enumerate(ratios) if getattr(one, target)]
        values = [getattr(ratios[place], target) for place in places]
        fill = "black" if target == "must" else "white"
        axes.scatter(values, places, 22, fill, marker, edgecolors="black", label=target, zorder=3)
    labels = [f"{one.work}, beside {one.peer}".replace("`", "") for one in ratios]
    axes.set_yticks(range(len(ratios)), labels, fontsize=9)
    axes.set(xscale="log", ylim=(len(ratios) - 0.4, -0.6), xlabel="times as fast as the peer")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside upper right", ncols=2, frameon=False)
    path.parent.mkdir(exist_ok=True)
    canvas.savefig(path, dpi=110)
