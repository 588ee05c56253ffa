# SPDX-License-Identifier: BSD-2-Clause
"""Prints the tables of instructions.csv, and judges it. Usage: COUNTS TARGETS."""
import sys
from collections.abc import Iterator

from table import print_table, read_csv
from targets import Verdict, write_verdicts

COSTS = {"send": "Send", "post_receive": "Post receive", "receive_completion": "Receive completion",
         "sender_reaping": "Sender's reaping", "total": "Total", "one_in_flight": "One in flight",
         "empty_poll": "Empty poll"}
EVENTS = {"locks": "Locks", "atomics": "Atomic instructions", "allocations": "Allocations",
          "system_calls": "System calls"}
# The row, its field, the measure, the limit, and the row that the limit is a multiple of.
TARGETS = [
    ("mlx5-keel", "total", "mlx5: instructions per 8 B message, 32 in flight", 350, ""),
    ("mlx5-keel", "one_in_flight", "mlx5: the same, one in flight", 400, ""),
    ("mlx5-keel-injectdata", "total", "mlx5: with `fi_tinjectdata`, directed", 370, ""),
    ("mlx5-keel-senddata", "total", "mlx5: with `fi_tsenddata`, delivery-complete", 550, ""),
    ("mlx5-keel-adapters", "total", "mlx5: on the second of two adapters", 1.2, "mlx5-keel"),
    ("mlx5-keel-shared-cq", "total", "mlx5: with two endpoints on each CQ", 1.2, "mlx5-keel"),
    ("mlx5-keel-counter", "total", "mlx5: with a counter", 1.2, "mlx5-keel"),
    ("mlx5-keel-readfrom", "total", "mlx5: with `fi_cq_readfrom`", 1.2, "mlx5-keel"),
    ("mlx5-keel-thread-safe", "total", "mlx5: with `FI_THREAD_SAFE`", 1.5, "mlx5-keel"),
    ("mlx5-keel-hmem", "total", "mlx5: with `FI_HMEM`", 1.02, "mlx5-keel"),
    ("mlx5-keel-both", "empty_poll", "mlx5: empty poll, with a same-node peer too", 45, ""),
    ("mlx5-keel-dc", "total", "mlx5: instructions per 8 B message over DC", 0.6, "mlx5-ucx-dc"),
    ("mlx4-keel", "total", "mlx4: instructions per 8 B message", 730, ""),
    ("mlx5-keel-4k", "total", "mlx5: instructions per 4 KiB message", 0.8, "mlx5-ucx-4k"),
    ("mlx5-keel-1m", "total", "mlx5: instructions per 1 MiB message", 0.8, "mlx5-ucx-1m"),
    ("mlx5-keel-put", "total", "mlx5: instructions per 8 B put", 0.8, "mlx5-ucx-put"),
    ("mlx5-keel-put", "one_in_flight", "mlx5: the same, one in flight", 0.8, "mlx5-ucx-put"),
    ("mlx5-keel-get", "total", "mlx5: instructions per 8 B get", 0.8, "mlx5-ucx-get"),
    ("mlx5-keel-get", "one_in_flight", "mlx5: the same, one in flight", 0.8, "mlx5-ucx-get"),
]


def judge(rows: dict[str, dict[str, str]]) -> Iterator[Verdict]:
    for name, field, measure, most, base in TARGETS:
        if name in rows and not base:
            figure = float(rows[name][field])
            yield measure, f"{figure:.1f}", f"≤ {most}", figure <= most
        elif name in rows and base in rows:
            ratio = float(rows[name][field]) / float(rows[base][field])
            label = "UCX" if "ucx" in base else f"`{base}`"
            yield measure, f"{ratio:.2f}× {label}", f"≤ {most}×", ratio <= most
    for name, place in ("mlx5-keel", "mlx5"), ("mlx5-keel-shm", "Same node"):
        if name in rows:
            count = sum(int(rows[name][field]) for field in EVENTS)
            yield (f"{place}: locks, allocations and system calls",
                   f"{count} in {int(rows[name]['messages']):,} messages", "none", count == 0)


rows = {row["row"]: row for row in read_csv(sys.argv[1])}
print_table("Host instructions per tagged message, put or get, of 8 bytes unless a size is named:",
            ["Row", "Stack", *COSTS.values()],
            [[f"`{name}`", row["stack"], *(f"{float(row[field]):,.0f}" for field in COSTS)]
             for name, row in rows.items()])
print_table("In all of a row's messages:", ["Row", "Messages", *EVENTS.values()],
            [[f"`{name}`", *(f"{int(row[field]):,}" for field in ("messages", *EVENTS))]
             for name, row in rows.items()])
write_verdicts(sys.argv[2], judge(rows))
