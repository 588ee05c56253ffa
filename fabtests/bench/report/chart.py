# SPDX-License-Identifier: BSD-2-Clause
"""What the plots have in common. The same figures must give the same file."""
from typing import Any

from matplotlib import figure, rcdefaults, rcParams  # type: ignore[import]

from table import size_text

COLOURS = "#0072b2", "#d55e00", "#009e73"


def new_page(height: float, **options: Any) -> Any:
    """Ignores the user's style, and makes no random ids."""
    rcdefaults()
    rcParams.update({"svg.hashsalt": "keel", "svg.fonttype": "none", "axes.xmargin": 0.01,
                     "axes.grid": True, "grid.color": "#e0e0e0"})
    return figure.Figure(figsize=(7.6, height), **options)


def size_axis(axes: Any, step: int) -> None:
    """Makes x logarithmic, with a tick at each power of the step."""
    axes.set(xlabel="Message size", xscale="log")
    least, most = axes.get_xlim()
    ticks = [step**n for n in range(16) if least <= step**n <= most]
    axes.set_xticks(ticks, [size_text(tick) for tick in ticks])
    axes.minorticks_off()


def save(page: Any, path: str) -> None:
    page.savefig(path, metadata={"Date": None})
