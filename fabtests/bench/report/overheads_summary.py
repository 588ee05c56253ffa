# SPDX-License-Identifier: BSD-2-Clause
"""Prints the table of overheads.csv, and judges it. Usage: COUNTS TARGETS."""
import sys

from table import print_table, read_csv
from targets import write_verdicts

cases: dict[str, dict[str, float]] = {}
for row in read_csv(sys.argv[1]):
    cases.setdefault(f"{row['measure']}, {row['case']}", {})[row["stack"]] = float(row["count"])

print_table("Firmware commands for each process, and fences:", ["Measure", "keel", "UCX"],
            [[case, f"{count['keel']:g}", f"{count['UCX']:g}"] for case, count in cases.items()])
write_verdicts(sys.argv[2], [
    (case, f"{count['keel']:g}", f"≤ {count['UCX']:g}, as UCX", count["keel"] <= count["UCX"])
    for case, count in cases.items()])
