# SPDX-License-Identifier: BSD-2-Clause
"""Prints the tables of timing.csv, and writes their medians and ranges to SUMMARY.

Usage: SAMPLES TARGETS SUMMARY ROUNDS PLACE keel PEER PEER
"""
import csv
import sys
from statistics import median, median_low

from table import print_table, size_text
from targets import write_verdicts
from timing_samples import QUEUES, Samples
from timing_targets import MPI_MEASURES, judge_mpi, judge_node

samples_path, targets_path, summary_path, rounds, place, *stacks = sys.argv[1:]
samples = Samples(samples_path)
summary = ["format measure bytes series median least most steady_rounds".split()]


def study(measure: str, size: int, series: str, values: list[float]) -> tuple[float, float, float]:
    figures = median(values), min(values), max(values)
    summary.append(["1", measure, str(size), series, *map("{:.3f}".format, figures),
                    str(len(values))])
    return figures


def figure_cell(measure: str, size: int, stack: str) -> str:
    if not (values := samples.values[measure, size, stack]):
        return "-"
    number = study(measure, size, stack, values)[0]
    unit, larger = {"rate": ("M/s", ""), "bandwidth": ("MB/s", "GB/s")}.get(measure, ("ns", "µs"))
    if larger and number >= 999.5:
        number, unit = number / 1e3, larger
    return f"{number:,.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f} {unit}"


def ratio_cell(measure: str, size: int, stack: str, base: str) -> str:
    if not (ratios := samples.ratios(measure, size, stack, base)):
        return "-"
    return "{:.2f} ({:.2f} to {:.2f})".format(*study(measure, size, f"{stack}/{base}", ratios))


def distance_cell(some: Samples, measure: str, size: int) -> str:
    ratios = some.ratios(measure, size, "keel", "UCX")
    return f"{median(ratios):.2f} ({len(ratios)})" if ratios else "-"


def print_sizes(measure: str, caption: str, names: list[str]) -> None:
    print_table(caption, ["Size", *names, *(f"keel / {n}" for n in names[1:]), "Steady rounds"],
                [[size_text(size), *(figure_cell(measure, size, name) for name in names),
                  *(ratio_cell(measure, size, "keel", name) for name in names[1:]),
                  str(len(samples.values[measure, size, "keel"]))]
                 for size in samples.sizes(measure)])


on_one_node = "shm" in stacks
print(f"{place}: medians of the steady rounds among {rounds}, and ranges of the ratios.")
if on_one_node:
    print(f"A bare cache line took {median_low(samples.cache_lines)} ns each way "
          f"({min(samples.cache_lines)} to {max(samples.cache_lines)}).")
print_sizes("latency", "Latency:", stacks)
print_sizes("rate", "Message rate:", stacks)
print_sizes("bandwidth", "Bandwidth:", stacks)
print_table("Latency of 8 B behind 1,024 posted receives or unexpected messages:",
            ["Stack", "Empty", "Posted", "Unexpected", "Posted / empty", "Unexpected / empty",
             "Steady rounds"],
            [[stack, *(figure_cell(measure, 8, stack) for measure in QUEUES),
              *(ratio_cell(measure, 8, stack, "empty") for measure in QUEUES[1:]),
              str(len(samples.values["empty", 8, stack]))]
             for stack in stacks if ("empty", 8, stack) in samples.values])
print_sizes("mpi", "Latency under Open MPI:", ["keel", "ob1", "UCX"])
print_sizes("background", "Latency with background progress, and without:", ["keel", "off-keel"])
by_distance = {cores: Samples(samples_path, cores) for cores in ("near", "far")}
cases = [(measure, cores) for measure in MPI_MEASURES for cores in by_distance]
print_table("keel / UCX under Open MPI, with the number of steady rounds:",
            ["Size", *(f"{MPI_MEASURES[measure]}, {cores}" for measure, cores in cases)],
            [[size_text(size), *(distance_cell(by_distance[cores], measure, size)
                                 for measure, cores in cases)]
             for size in samples.sizes("mpi-rewritten")])
with open(summary_path, "w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows(summary)
write_verdicts(targets_path, [*judge_node(samples), *judge_mpi(by_distance)] if on_one_node else [])
