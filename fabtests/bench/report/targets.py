# SPDX-License-Identifier: BSD-2-Clause
"""Writes a section's verdicts. As a program, prints those of the files that it is given."""
import csv
import sys
from collections.abc import Iterable
from typing import Optional

from table import print_table, read_csv

# The measure, keel's figure, the target, and whether the figure met it before it was rounded.
Verdict = tuple[str, str, str, Optional[bool]]
RESULTS = {True: "met", False: "missed", None: "not measured"}


def write_verdicts(path: str, verdicts: Iterable[Verdict]) -> None:
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["format", "measure", "keel", "target", "result"])
        writer.writerows([1, *verdict[:3], RESULTS[verdict[3]]] for verdict in verdicts)


if __name__ == "__main__":
    print_table("Targets:", ["Measure", "keel", "Target", "Result"], [
        [row["measure"], row["keel"], row["target"],
         "met" if row["result"] == "met" else f"**{row['result']}**"]
        for path in sys.argv[1:] for row in read_csv(path)])
