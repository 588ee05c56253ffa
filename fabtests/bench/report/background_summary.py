# SPDX-License-Identifier: BSD-2-Clause
"""Prints the table of background.csv, and judges it. Usage: COUNTS TARGETS."""
import sys

from table import print_table, read_csv, size_text
from targets import write_verdicts

COSTS = {"total": "32 in flight", "one_in_flight": "One in flight", "empty_poll": "Empty poll"}
PATHS = {"shm": "Same node", "mlx5": "mlx5"}

rows = read_csv(sys.argv[1])
table = []
ratios: dict[str, list[tuple[float, str]]] = {}
# Each row with background progress is followed by the same one without.
for on, off in zip(rows[::2], rows[1::2]):
    path, size = on["row"].split("-")[2:]
    line = [PATHS[path], size_text(int(size))]
    for field in COSTS:
        ratio = float(on[field]) / float(off[field])
        ratios.setdefault(path, []).append((ratio, line[1]))
        line.append(f"{float(on[field]):,.0f} / {float(off[field]):,.0f} = {ratio:.3f}")
    table.append(line)
print_table("Host instructions per message, with background progress and without:",
            ["Path", "Size", *COSTS.values()], table)
write_verdicts(sys.argv[2], [
    (f"{PATHS[path]}: instructions with background progress, at worst",
     "{:.3f}× at {}".format(*max(values)), "≤ 1.03×", max(values)[0] <= 1.03)
    for path, values in ratios.items()])
