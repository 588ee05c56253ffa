# SPDX-License-Identifier: BSD-2-Clause
"""Draws wire.csv, with a column of panels for each MPI. Usage: FIGURES DIRECTORY."""
import sys
from collections.abc import Callable

from chart import COLOURS, new_page, save, size_axis
from wire_figures import MPIS, STACKS, Figures

figures = Figures(sys.argv[1])

# A panel's label, its row of the benchmark, and its measures with their lines' styles.
Panel = tuple[str, str, dict[str, str]]


def draw(name: str, title: str, panels: list[Panel], target: float,
         values: Callable[[str, str, str, str], dict[int, float]]) -> None:
    panels = [panel for panel in panels if any(
        values(panel[1], mpi, "keel", measure) for mpi in MPIS for measure in panel[2])]
    if not panels:
        return
    page = new_page(1.2 + 1.9 * len(panels), constrained_layout=True)
    grid = page.subplots(len(panels), len(MPIS), sharex=True, sharey="row", squeeze=False)
    lines = {}
    for axes_of_row, (label, row, styles) in zip(grid, panels):
        axes_of_row[0].set_ylabel(label)
        for axes, mpi in zip(axes_of_row, MPIS):
            axes.axhline(target, color="#707070", linewidth=1, linestyle=":")
            for layer, (stack, colour) in enumerate(zip(STACKS, COLOURS)):
                for measure, style in styles.items():
                    if series := values(row, mpi, stack, measure):
                        key = f"{stack}, {measure.replace('-', ' ')}" if len(styles) > 1 else stack
                        lines[key], = axes.plot(list(series), list(series.values()), style,
                                                color=colour, zorder=5 - layer)
    for top, bottom, label in zip(grid[0], grid[-1], MPIS.values()):
        top.set_title(label)
        size_axis(bottom, 64 if name == "latency" else 4)
    page.suptitle(title)
    grid[0][-1].legend(lines.values(), lines.keys(), fontsize="x-small")
    save(page, f"{sys.argv[2]}/wire-{name}.svg")


draw("latency", "Modelled time, against the better of UCX and rxm",
     [("Ping-pong", "ping-pong", {"ping-pong": ".-"}), ("Put", "rma", {"put": ".-"}),
      ("Get", "rma", {"get": ".-"})], 1.05, figures.against_peers)
WAYS = {"one-way": ".-", "both-ways": "x--"}
draw("streaming", "Modelled streaming, as a share of the ports' rate",
     [("100 Gb/s", "stream-edr", WAYS), ("400 Gb/s", "stream-ndr", WAYS),
      ("Bond of 2 × 100 Gb/s", "stream-bond", WAYS)], 0.95, figures.shares)
