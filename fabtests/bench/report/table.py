# SPDX-License-Identifier: BSD-2-Clause
"""Reads CSV files, and prints Markdown tables."""
import csv
import signal
from collections.abc import Sequence

# A reader that stops early, such as head, is no reason for a traceback.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def read_csv(path: str) -> list[dict[str, str]]:
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def print_table(caption: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints nothing without rows."""
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(heading, *rows)]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in (heading, *rows)]
    lines.insert(1, "|" + "".join("-" * (width + 2) + "|" for width in widths))
    print("", caption, "", *lines, sep="\n")


def size_text(size: int) -> str:
    if size % 2**20 == 0:
        return f"{size >> 20} MiB"
    return f"{size >> 10} KiB" if size % 2**10 == 0 else f"{size:,} B"
