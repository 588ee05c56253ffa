# SPDX-License-Identifier: BSD-2-Clause
"""Reads wire.csv. A job that failed has only its node's rate there."""
from collections import defaultdict
from typing import Optional

from table import read_csv

MPIS = {"openmpi5": "Open MPI", "mpich": "MPICH"}
STACKS = "keel", "UCX", "rxm"


class Figures:
    def __init__(self, path: str) -> None:
        self.values: dict[tuple[str, ...], dict[int, float]] = defaultdict(dict)
        for line in read_csv(path):
            key = line["row"], line["mpi"], line["stack"], line["measure"]
            self.values[key][int(line["bytes"])] = float(line["value"])

    def series(self, row: str, mpi: str, stack: str, measure: str) -> dict[int, float]:
        """The figures by size."""
        return self.values.get((row, mpi, stack, measure), {})

    def single(self, row: str, mpi: str, stack: str, measure: str) -> Optional[float]:
        return next(iter(self.series(row, mpi, stack, measure).values()), None)

    def ran(self, row: str, mpi: str, stack: str) -> bool:
        return bool(self.series(row, mpi, stack, "node-rate"))

    def shares(self, row: str, mpi: str, stack: str, measure: str) -> dict[int, float]:
        """Rates as shares of the node's."""
        return {size: rate / self.series(row, mpi, stack, "node-rate")[0]
                for size, rate in self.series(row, mpi, stack, measure).items()}

    def against_peers(self, row: str, mpi: str, stack: str, measure: str) -> dict[int, float]:
        """Times as multiples of the better of keel's peers."""
        peers = [times for peer in STACKS[1:] if (times := self.series(row, mpi, peer, measure))]
        return {size: time / min(times[size] for times in peers)
                for size, time in self.series(row, mpi, stack, measure).items() if peers}
