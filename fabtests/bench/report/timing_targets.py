# SPDX-License-Identifier: BSD-2-Clause
"""Judges the timing on one node."""
from collections.abc import Iterator
from statistics import median

from table import size_text
from targets import Verdict
from timing_samples import Samples

MPI_MEASURES = {"mpi": "Unchanged", "mpi-rewritten": "Rewritten"}


def against_better(samples: Samples, measure: str, size: int, *bases: str) -> tuple[float, str]:
    """keel's highest median ratio to one of bases, and that base. 0 without a steady round."""
    return max(((median(samples.ratios(measure, size, "keel", base) or [0.0]), base)
                for base in bases), key=lambda pair: pair[0])


def judge(samples: Samples, text: str, limit: float, measure: str, size: int,
          *bases: str) -> Iterator[Verdict]:
    if size not in samples.sizes(measure):
        return
    ratio, base = against_better(samples, measure, size, *bases)
    sign, met = ("≥", ratio >= limit) if measure == "rate" else ("≤", ratio <= limit)
    yield (text, f"{ratio:.2f}× {base}" if ratio else "no steady round", f"{sign} {limit}×",
           met if ratio else None)


def judge_every_size(samples: Samples, subject: str, measure: str, sizes: list[int],
                     *bases: str, limit: float = 1.05) -> Verdict:
    results = [(*against_better(samples, measure, size, *bases), size) for size in sizes]
    above = sum(ratio > limit for ratio, _, _ in results)
    unsteady = sum(not ratio for ratio, _, _ in results)
    worst, peer, size = max(results, key=lambda result: result[0])
    text = f"{worst:.2f}× {peer} at {size_text(size)}" if worst else ""
    text += f"; {above} sizes above" if above > 1 else ""
    text += f"; {unsteady} with no steady round" if unsteady else ""
    return (f"{subject}, worst of {len(sizes)} sizes from {size_text(sizes[0])} to "
            f"{size_text(sizes[-1])}", text.lstrip("; "), f"≤ {limit}×",
            False if above else None if unsteady else True)


def judge_node(samples: Samples) -> Iterator[Verdict]:
    yield from judge(samples, "Same node: 8 B latency", 0.9, "latency", 8, "UCX")
    yield from judge(samples, "Same node: 8 B message rate", 1.25, "rate", 8, "UCX")
    for size in 2**16, 2**20:
        yield from judge(samples, f"Same node: {size_text(size)} latency", 0.7, "latency", size,
                         "shm", "UCX")
    if len(samples.sizes("latency")) > 1:
        yield judge_every_size(samples, "Same node: latency", "latency", samples.sizes("latency"),
                               "shm", "UCX")
    if sizes := samples.sizes("background"):
        yield judge_every_size(samples, "Same node: latency with background progress",
                               "background", sizes, "off-keel", limit=1.03)
    for measure, entries in ("posted", "receives"), ("unexpected", "messages"):
        yield from judge(samples, f"Same node: 8 B latency behind 1,024 {measure} {entries}", 1.2,
                         measure, 8, "empty")
    for size in 8, 2**16, 2**20:
        yield from judge(samples, f"Open MPI: {size_text(size)} latency", 1, "mpi", size,
                         "ob1", "UCX")


def judge_mpi(by_distance: dict[str, Samples]) -> Iterator[Verdict]:
    for measure, buffers in MPI_MEASURES.items():
        for cores, samples in by_distance.items():
            if sizes := [size for size in samples.sizes(measure) if size >= 2**10]:
                yield judge_every_size(samples, f"Open MPI: {buffers.lower()} buffers, {cores} "
                                       "cores", measure, sizes, "UCX")
