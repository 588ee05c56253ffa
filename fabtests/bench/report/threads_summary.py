# SPDX-License-Identifier: BSD-2-Clause
"""Prints the table of threads.csv, and judges it. Usage: SAMPLES TARGETS."""
import sys
from statistics import median

from table import print_table, read_csv
from targets import write_verdicts

rows = read_csv(sys.argv[1])
threads, processes = ([float(row["rate"]) for row in rows if row["workers"] == name]
                      for name in ("threads", "processes"))
ratios = [a / b for a, b in zip(threads, processes)]
print_table(f"Message rate of 8 B, medians of {len(ratios)} rounds:",
            ["Two threads", "Two processes", "Threads / processes (range)"],
            [[f"{median(threads):.1f} M/s", f"{median(processes):.1f} M/s",
              f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"]])
write_verdicts(sys.argv[2], [("Same node: message rate of two threads",
                              f"{median(ratios):.2f}× two processes", "≥ 0.9×",
                              median(ratios) >= 0.9)])
