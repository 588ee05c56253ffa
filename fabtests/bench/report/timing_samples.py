# SPDX-License-Identifier: BSD-2-Clause
"""compare-timing's samples, of the steady rounds only.

A round is steady for a comparison if a bare cache line took about as long all through it: only
then were the samples taken on equally distant cores.
"""
from collections import defaultdict

from table import read_csv

QUEUES = "empty", "posted", "unexpected"
# A cache line takes longer than this, in nanoseconds, between cores that share no cache.
FAR = 150


def comparison(row: dict[str, str]) -> tuple[str, str, str]:
    if row["measure"] in QUEUES:
        return "queues", row["stack"], row["round"]
    return row["measure"], row["bytes"], row["round"]


class Samples:
    def __init__(self, path: str, cores: str = "any") -> None:
        """cores may also be "near" or "far", to leave out the other rounds."""
        rows = read_csv(path)
        lines: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for row in rows:
            lines[comparison(row)] += (int(row["cache_line_before_ns"]),
                                       int(row["cache_line_after_ns"]))
        self.cache_lines = [min(times) for times in lines.values()]
        # By measure, size and stack, in the order of the rounds.
        self.values: dict[tuple[str, int, str], list[float]] = {}
        for row in rows:
            values = self.values.setdefault((row["measure"], int(row["bytes"]), row["stack"]), [])
            least, most = min(lines[comparison(row)]), max(lines[comparison(row)])
            if most <= 1.5 * least and cores in ("any", "far" if least > FAR else "near"):
                values.append(float(row["value"]))

    def sizes(self, measure: str) -> list[int]:
        return sorted({size for name, size, _ in self.values if name == measure})

    def ratios(self, measure: str, size: int, stack: str, base: str) -> list[float]:
        """Round by round, to base: another stack, or the same stack's "empty" queues."""
        other = (base, size, stack) if base == "empty" else (measure, size, base)
        return [a / b for a, b in zip(self.values[measure, size, stack], self.values[other])]
