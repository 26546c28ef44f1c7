"""The side-by-side figures as one picture."""

from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.calls import SSE, STREAMED, WHOLE
from benchmarks.imports import READY_CPU
from benchmarks.report import number
from benchmarks.roster import PEERS, US

_FLOOR = "aiohttp"
_COLOURS = {US: "#0b62d6", _FLOOR: "#d5d9de"}
_PEER_COLOUR, _INK = "#8b949e", "#1f2328"
_STYLE = {
    "font.size": 10,
    "text.color": _INK,
    "ytick.labelcolor": _INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "benchmark",  # Equal figures give equal files.
}


def draw(outcomes, path):
    calls, memory, imports = (outcomes[part].figures for part in ("calls", "memory", "imports"))
    panels = {
        "In process, whole\nms of CPU a call": calls[WHOLE],
        "In process, streamed\nms of CPU a call": calls[STREAMED],
        "Over SSE\nms of CPU a call": calls[SSE],
        "Memory in flight\nKiB a call": {n: [at[0]["KiB"]] for n, at in memory.items()},
        "Import until ready\ns of CPU": {n: columns[READY_CPU] for n, columns in imports.items()},
    }
    peers = sorted(set(PEERS) & set(calls[WHOLE]), key=lambda name: median(calls[WHOLE][name]))
    names = [US, *peers, *([_FLOOR] if _FLOOR in calls[SSE] else [])]
    with rc_context(_STYLE):
        # Its own white ground keeps it readable on a dark page.
        figure = Figure((10.4, 1.5 + 0.3 * len(names)), layout="constrained", facecolor="white")
        figure.get_layout_engine().set(w_pad=0.12, h_pad=0.12)
        grid = figure.subplots(1, len(panels), sharey=True)
        for axes, (title, samples) in zip(grid, panels.items(), strict=True):
            _draw_panel(axes, title, names, samples)
        grid[0].set_yticks(range(len(names)), [f"bare {n}" if n == _FLOOR else n for n in names])
        grid[0].get_yticklabels()[0].set_fontweight("bold")
        grid[0].invert_yaxis()
        figure.supxlabel("Shorter is better. Bars are medians; lines span all rounds.", fontsize=9)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _draw_panel(axes, title, names, samples):
    shown = {row: samples[name] for row, name in enumerate(names) if name in samples}
    widest = max(map(max, shown.values()))
    for row, values in shown.items():
        axes.barh(row, median(values), 0.7, color=_COLOURS.get(names[row], _PEER_COLOUR))
        axes.hlines(row, min(values), max(values), color=_INK, linewidth=0.8)
        weight = "bold" if names[row] == US else "normal"
        label = number(median(values))
        axes.text(max(values) + widest * 0.03, row, label, va="center", fontweight=weight)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlim=(0, widest * 1.3), xticks=[])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
