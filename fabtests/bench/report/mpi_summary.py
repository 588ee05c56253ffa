# SPDX-License-Identifier: BSD-2-Clause
"""Prints the table of mpi.csv. Usage: COUNTS."""
import sys

from table import print_table, read_csv

COSTS = {"isend": "`MPI_Isend`", "irecv": "`MPI_Irecv`", "receiver_wait": "Receiver's wait",
         "sender_wait": "Sender's wait", "total": "Total", "in_mpi": "Of that, in the MPI"}

print_table("Host instructions per expected MPI message of 8 bytes:",
            ["MPI", "Stack", *COSTS.values()],
            [[row["mpi"], row["stack"], *(f"{float(row[field]):,.0f}" for field in COSTS)]
             for row in read_csv(sys.argv[1])])
