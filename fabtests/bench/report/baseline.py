# SPDX-License-Identifier: BSD-2-Clause
"""Fails if a count has risen by more than 5%. Usage: COUNTS BASELINE [SKIPPED_ROW...]."""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from table import read_csv


def compare(counts: str, baseline: str, *skipped: str) -> Iterator[tuple[str, str]]:
    rows = {row["row"]: row for row in read_csv(counts)}
    unlisted = set(rows)
    for number, line in enumerate(Path(baseline).read_text(errors="replace").split("\n")[1:], 2):
        words = line.split()
        if not words or words[0] == "build":
            continue
        if not re.fullmatch(r"count \S+ \S+ [0-9]+(\.[0-9]+)?", " ".join(words)):
            yield "FAIL", f"line {number} of the baseline is not 'count ROW FIGURE VALUE'"
            continue
        name, figure, recorded = words[1], words[2], float(words[3])
        if name in skipped:
            yield "skip", f"{name} {figure}"
        elif figure not in rows.get(name, ()) or figure in ("format", "row", "stack"):
            yield "FAIL", f"{name} {figure} is in the baseline, but is not counted"
        else:
            unlisted.discard(name)
            count = float(rows[name][figure])
            hint = "; --rewrite would keep this gain" if count < 0.95 * recorded else ""
            yield ("FAIL" if count > 1.05 * recorded else "ok",
                   f"{name:21} {figure:14} {count:7.1f}, baseline {recorded:7.1f}{hint}")
    for name in sorted(unlisted):
        yield "FAIL", f"{name} is not in the baseline"


tally = {"ok": 0, "FAIL": 0, "skip": 0}
for result, text in compare(*sys.argv[1:]):
    print(f"{result:5} {text}")
    tally[result] += 1
print("{ok} passed, {FAIL} failed, {skip} skipped".format_map(tally))
sys.exit(1 if tally["FAIL"] else 0)
