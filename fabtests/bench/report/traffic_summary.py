# SPDX-License-Identifier: BSD-2-Clause
"""Prints the table of traffic.csv, and judges it. Usage: COUNTS TARGETS.

A doorbell can be overwritten before the simulator sees it, but no WQE is missed, and none has
more than one doorbell. So doorbells and fetches are known to lie in a range, which is a single
figure if a doorbell was seen for every WQE. A ratio takes keel's most and UCX's least,
and a range that straddles the target decides nothing.
"""
import sys
from math import inf

from table import print_table, read_csv, size_text
from targets import Verdict, write_verdicts

HEADINGS = "Doorbells", "WQE fetches", "Payload DMA reads", "CQEs", "Wire packets"


def ranges(count: dict[str, float]) -> list[tuple[float, float]]:
    unseen = count["wqes"] - count["doorbells"]
    fetches = count["doorbells"] - count["blueflame_posts"]
    return [(count["doorbells"], count["doorbells"] + unseen), (fetches, fetches + unseen),
            *((count[name], count[name]) for name in ("payload_dma_reads", "cqes", "wire_packets"))]


def range_text(ends: tuple[float, float]) -> str:
    low, high = (f"{end:.3f}" for end in ends)
    return low if low == high else f"{low} to {high}"


def ratio(ours: float, theirs: float) -> float:
    """Equal counts are a ratio of 1, even if they are zero."""
    return 1 if ours == theirs else ours / theirs if theirs else inf


def ratio_text(value: float) -> str:
    return "UCX has none" if value == inf else f"{value:.2f}×"


cases: dict[str, dict[str, dict[str, float]]] = {}
for row in read_csv(sys.argv[1]):
    stacks = cases.setdefault(f"{size_text(int(row['bytes']))}, {row['in_flight']} in flight", {})
    stacks.setdefault(row["stack"], {})[row["counter"]] = float(row["per_message"])

rows: list[list[str]] = []
verdicts: list[Verdict] = []
for case, stacks in cases.items():
    keel, ucx = ranges(stacks["keel"]), ranges(stacks["UCX"])
    ratios = [ratio(ours[1], theirs[0]) for ours, theirs in zip(keel, ucx)]
    above = any(ratio(ours[0], theirs[1]) > 1.05 for ours, theirs in zip(keel, ucx))
    worst = max(ratios)
    culprit = f" ({HEADINGS[ratios.index(worst)]})" if worst > 1 else ""
    rows += [[case, "keel", *map(range_text, keel)], ["", "UCX", *map(range_text, ucx)],
             ["", "keel / UCX", *map(ratio_text, ratios)]]
    verdicts.append((f"mlx5: adapter's work, {case}", ratio_text(worst) + culprit, "≤ 1.05× UCX",
                     False if above else True if worst <= 1.05 else None))
print_table("The adapter's work per message on simulated mlx5, both sides together:",
            ["Message", "Stack", *HEADINGS], rows)
write_verdicts(sys.argv[2], verdicts)
