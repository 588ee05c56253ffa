# SPDX-License-Identifier: BSD-2-Clause
"""Prints a figure of a run's log, or the ratio of two. Exits with 3 if it is above MOST.

Usage: LOG RUN DESCRIPTION FIGURE[/FIGURE] UNIT MOST, where MOST may be empty
"""
import re
import sys
from pathlib import Path

log, run, description, names, unit, most = sys.argv[1:]
figures = dict(re.findall(r"^figure (\S+) (\S+)", Path(log).read_text(errors="replace"), re.M))
value, *base = (float(figures[name]) for name in names.split("/"))
if base:
    # To six digits, so that the division's own error cannot miss a target.
    value = float(f"{value / base[0]:g}")
scale, digits = {"MiB": (2**20, 2), "KiB": (2**10, 1), "times": (1, 2)}.get(unit, (1, 0))
missed = bool(most) and value > float(most)
target = f" at most {float(most) / scale:g}{': MISSED' if missed else ''}" if most else ""
print(f"{run:23} {description:46} {value / scale:9.{digits}f} {unit:5}{target}")
sys.exit(3 if missed else 0)
