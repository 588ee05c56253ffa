# SPDX-License-Identifier: BSD-2-Clause
"""Prints the tables of wire.csv, and judges them. Usage: FIGURES TARGETS."""
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Optional

from table import print_table, size_text
from targets import Verdict, write_verdicts
from wire_figures import MPIS, STACKS, Figures

figures = Figures(sys.argv[1])
verdicts: list[Verdict] = []
COLUMNS = [(mpi, stack) for mpi in MPIS for stack in STACKS]
HEADINGS = [f"{MPIS[mpi]}, {stack}" for mpi, stack in COLUMNS]
LATENCIES = ("ping-pong", "ping-pong"), ("rma", "put"), ("rma", "get")
STREAMS = {"stream-edr": "100 Gb/s", "stream-ndr": "400 Gb/s", "stream-bond": "a bond"}
SPREADS = {"spread-joined": "one fabric", "spread-rails": "four fabrics"}
BULK = "messages", "puts", "gets"
AWAY = {"away": ["put", "get", "send", "long-message", "first-send"],
        "away-atomic": ["fetch-and-add"]}
PULLS = [(end, rail) for end in ("sender", "receiver") for rail in (0, 3)]
ALL_TO_ALL_COUNTS = {"commands-before": "Commands before it", "commands-first": "In the first",
                     "commands-later": "In all later ones", "wqes": "WQEs in a later one",
                     "dc-wqes": "Of those, on DC"}

# A figure for an MPI and a stack, by case; empty if there is none.
Measure = Callable[[str, str], dict[str, float]]


def by_size(values: dict[int, float]) -> dict[str, float]:
    return {size_text(size): value for size, value in values.items()}


def quotient(case: str, top: Optional[float], bottom: Optional[float]) -> dict[str, float]:
    return {case: top / bottom} if top is not None and bottom else {}


def show(caption: str, rows: Iterable[str], measure: Measure, form: str,
         kind: str = "modelled") -> None:
    """Has a column for each job that ran."""
    rows = list(rows)
    columns = {heading: measure(*column) for heading, column in zip(HEADINGS, COLUMNS)
               if any(figures.ran(row, *column) for row in rows)}
    cases = dict.fromkeys(case for values in columns.values() for case in values)
    print_table(f"{caption} ({kind}):", ["Case", *columns], [
        [case, *(form.format(values[case]) if case in values else "none"
                 for values in columns.values())] for case in cases])


def judge(name: str, rows: Iterable[str], measure: Measure, form: str, limit: float,
          is_ceiling: bool = True, note: str = "") -> None:
    """Takes keel's worst case. A job of keel's that failed misses the target."""
    target = f"{'≤' if is_ceiling else '≥'} {form.format(limit)}{note}"
    for mpi, label in MPIS.items():
        ran = [row for row in rows if figures.ran(row, mpi, "keel")]
        values = measure(mpi, "keel")
        if any(sum(key[:3] == (row, mpi, "keel") for key in figures.values) == 1 for row in ran):
            verdicts.append((f"{name}, {label}", "failed", target, False))
        elif values:
            worst = max(values, key=lambda case: values[case] * (1 if is_ceiling else -1))
            met = values[worst] <= limit if is_ceiling else values[worst] >= limit
            verdicts.append((f"{name}, {label}", f"{form.format(values[worst])} ({worst})", target,
                             met))
        elif ran:
            verdicts.append((f"{name}, {label}", "", target, None))


def report(name: str, rows: list[str], measure: Measure, form: str, limit: float,
           is_ceiling: bool = True) -> None:
    show(name, rows, measure, form)
    judge(name, rows, measure, form, limit, is_ceiling)


def report_latency(row: str, name: str) -> None:
    show(f"{name.capitalize()}, in µs", [row], lambda mpi, stack: {
        size: time * 1e6 for size, time in by_size(figures.series(row, mpi, stack, name)).items()},
        "{:,.2f}")
    judge(name.capitalize(), [row],
          lambda mpi, stack: by_size(figures.against_peers(row, mpi, stack, name)),
          "{:.2f}×", 1.05, note=" the better peer")


def report_stream(row: str) -> None:
    report(f"Streaming on {STREAMS[row]}, share of the rate", [row], lambda mpi, stack: {
        f"{size}, {way.replace('-', ' ')}": share for way in ("one-way", "both-ways")
        for size, share in by_size(figures.shares(row, mpi, stack, way)).items()},
        "{:.1%}", 0.95, is_ceiling=False)


def report_devices(row: str, way: str, limit: float) -> None:
    report(f"Between GPUs, {way}, share of the rate", [row], lambda mpi, stack: by_size(
        figures.shares(row, mpi, stack, "one-way")), "{:.1%}", limit, is_ceiling=False)


def four_adapters(mpi: str, stack: str) -> dict[str, float]:
    return {case: value for way in ("one-way", "both-ways") for case, value in quotient(
        way.replace("-", " "), figures.single("adapters-4", mpi, stack, way),
        figures.single("adapters-1", mpi, stack, way)).items()}


def busiest(mpi: str, stack: str) -> dict[str, float]:
    return {f"{size}, {fabrics}": share for row, fabrics in SPREADS.items()
            for size, share in by_size(figures.series(row, mpi, stack, "busiest")).items()}


def behind_bulk(mpi: str, stack: str) -> dict[str, float]:
    idle = figures.single("behind-bulk", mpi, stack, "idle")
    return {case: value for kind in BULK for case, value in quotient(
        kind, figures.single("behind-bulk", mpi, stack, kind), idle).items()}


def bulk_load(mpi: str, stack: str) -> dict[str, float]:
    return {kind: load for kind in BULK
            if (load := figures.single("behind-bulk", mpi, stack, f"{kind}-load")) is not None}


def behind_full_bulk(mpi: str, stack: str) -> dict[str, float]:
    """A quick round trip proves nothing unless the bulk was flowing meanwhile."""
    ratios, loads = behind_bulk(mpi, stack), bulk_load(mpi, stack)
    return {} if any(ratios[kind] <= 2 and loads[kind] < 0.5 for kind in ratios) else ratios


def naks(mpi: str, stack: str) -> dict[str, float]:
    return {f"{size >> 10} messages each": count
            for size, count in figures.series("pause", mpi, stack, "rnr-naks").items()}


def naks_beyond_ucx(mpi: str, stack: str) -> dict[str, float]:
    ucx = naks(mpi, "UCX")
    return {case: count - ucx[case] for case, count in naks(mpi, stack).items() if ucx}


def report_pinned(when: str) -> None:
    report(f"Its pinned memory, idle {when} the bursts", ["pause"],
           lambda mpi, stack: quotient(
               "16 peers", figures.single("pause", mpi, stack, f"pinned-{when}"), 2**20),
           "{:.2f} MiB", 4)


def pulled(mpi: str, stack: str) -> dict[str, float]:
    shares: dict[str, float] = {}
    for end, rail in PULLS:
        row = f"pulled-{end}-{rail}"
        shares |= quotient(f"rail {rail} of the {end}", figures.single(row, mpi, stack, "after"),
                           figures.single(row, mpi, stack, "node-rate"))
    return shares


def first_message(mpi: str, stack: str) -> dict[str, float]:
    """There is no figure if MPI_Init has already connected the ranks."""
    if not figures.single("first-message", mpi, stack, "new-connections"):
        return {}
    return by_size(figures.series("first-message", mpi, stack, "first"))


def away(mpi: str, stack: str) -> dict[str, float]:
    return {call: time * 1e3 for row, calls in AWAY.items() for call in calls
            if (time := figures.single(row, mpi, stack, call)) is not None}


def all_to_all(mpi: str, stack: str, cases: dict[str, str], unit: float = 1) -> dict[str, float]:
    return {case: value * unit for measure, case in cases.items()
            if (value := figures.single("all-to-all", mpi, stack, measure)) is not None}


def report_all_to_all() -> None:
    show("All-to-all of 8 bytes among 128 ranks, in µs", ["all-to-all"],
         partial(all_to_all, cases={"first": "First", "later": "Later"}, unit=1e6), "{:,.1f}")
    show("The same, for each rank", ["all-to-all"],
         partial(all_to_all, cases=ALL_TO_ALL_COUNTS), "{:,.1f}", kind="counted")
    for which in "first", "later":
        judge(f"All-to-all of 128 ranks, {which}", ["all-to-all"], lambda mpi, stack: by_size(
            figures.against_peers("all-to-all", mpi, stack, which)), "{:.2f}×", 1, note=" UCX")


for latency in LATENCIES:
    report_latency(*latency)
for stream in STREAMS:
    report_stream(stream)
report_devices("device-direct", "zero-copy", 0.95)
report_devices("device-staged", "staged", 0.85)
report("16 MiB on four adapters, against one", ["adapters-1", "adapters-4"], four_adapters,
       "{:.2f}×", 3.6, is_ceiling=False)
report("8 ranks a node, the busiest of four adapters", list(SPREADS), busiest, "{:.1%}", 0.3)
show("8 bytes behind bulk, against idle", ["behind-bulk"], behind_bulk, "{:.2f}×")
judge("8 bytes behind bulk, against idle", ["behind-bulk"], behind_full_bulk, "{:.2f}×", 2)
show("The bulk's share of the rate meanwhile", ["behind-bulk"], bulk_load, "{:.0%}")
show("16 senders to a rank that pauses, RNR NAKs", ["pause"], naks, "{:,.0f}")
judge("16 senders to a rank that pauses, RNR NAKs beyond UCX's", ["pause"], naks_beyond_ucx,
      "{:,.0f}", 0)
report_pinned("before")
report_pinned("after")
report("A second after one of four rails is pulled, share of their rate",
       [f"pulled-{end}-{rail}" for end, rail in PULLS], pulled, "{:.1%}", 0.7, is_ceiling=False)
report("First message, with commands of 60 ms", ["first-message"], first_message, "{:.2f} s", 1)
report_all_to_all()
report("Share of a transfer that computing hides", ["overlap"], lambda mpi, stack: by_size(
    figures.series("overlap", mpi, stack, "hidden")), "{:.1%}", 0.95, is_ceiling=False)
show("The wait that is left after computing", ["overlap"], lambda mpi, stack: {
    size: time * 1e3 for size, time in by_size(
        figures.series("overlap", mpi, stack, "exposed")).items()}, "{:.1f} ms", kind="real time")
show("While a rank is away for 300 ms", AWAY, away, "{:.1f} ms", kind="real time")
judge("While a rank is away", AWAY, away, "{:.1f} ms", 20)
write_verdicts(sys.argv[2], verdicts)
