# SPDX-License-Identifier: BSD-2-Clause
"""Prints a row's figures as CSV. Usage: SENDER RECEIVER, dumps of mpi-instructions.c."""
import re
import sys

from callgrind import Dump


def inside(dump: Dump, call: str) -> int:
    return sum(cost.instructions for cost in dump.costs
               if cost.calls and cost.callee == f"measured_{call}")


sender, receiver = dumps = [Dump(path) for path in sys.argv[1:]]
calls = [inside(sender, "isend"), inside(receiver, "irecv"), inside(receiver, "waitall"),
         inside(sender, "waitall")]
total = sender.instructions + receiver.instructions
if not all(calls) or sum(calls) != total:
    sys.exit(f"the calls have {calls} instructions, but callgrind collected {total}")
in_mpi = sum(cost.instructions for dump in dumps for cost in dump.costs
             if not cost.calls and re.search(r"/lib(mpi|open-pal)\.so", cost.library))
print(*(f"{count / sender.operations:.1f}" for count in (*calls, total, in_mpi)), sep=",")
