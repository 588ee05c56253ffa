# SPDX-License-Identifier: BSD-2-Clause
"""Draws one measure against size, and below it keel's ratio to each peer.

Usage: SUMMARY PICTURE MEASURE AXIS_LABEL TITLE STACK=LABEL..., with keel first
"""
import sys

from chart import COLOURS, new_page, save, size_axis
from table import read_csv

summary, picture, measure, axis_label, title, *stacks = sys.argv[1:]
rows = [row for row in read_csv(summary) if row["measure"] == measure]


def column(series: str, field: str, divisor: int = 1) -> list[float]:
    return [float(row[field]) / divisor for row in rows if row["series"] == series]


page = new_page(5.6)
top, bottom = page.subplots(2, sharex=True, gridspec_kw={
    "height_ratios": (5, 3), "left": 0.1, "right": 0.96, "bottom": 0.09, "top": 0.94,
    "hspace": 0.08})
for stack, colour in zip(stacks, COLOURS):
    name, label = stack.split("=", 1)
    top.plot(column(name, "bytes"), column(name, "median", 1000), ".-", color=colour, label=label)
    if name == "keel":
        bottom.axhline(1, color=colour, linewidth=1)
        continue
    sizes, median, least, most = (column(f"keel/{name}", field)
                                  for field in ("bytes", "median", "least", "most"))
    bottom.fill_between(sizes, least, most, color=colour, alpha=0.15, linewidth=0)
    bottom.plot(sizes, median, color=colour)

top.set(title=title, ylabel=axis_label, yscale="log")
top.yaxis.set_major_formatter("{x:g}")
top.legend(loc="upper left")
bottom.set(ylabel="keel / peer, with range", yscale="log", ylim=(0.11, 9))
size_axis(bottom, 16)
bottom.set_yticks([2**n for n in range(-3, 4)], "1/8 1/4 1/2 1 2 4 8".split())
save(page, picture)
