# SPDX-License-Identifier: BSD-2-Clause
"""Prints instructions per operation for each dump, and all those in rdma-core. Usage: DUMP..."""
import re
import sys

from callgrind import Dump

dumps = [Dump(path) for path in sys.argv[1:]]
for dump in dumps:
    print(f"figure {dump.name} {dump.instructions / dump.operations:.1f}")
print("figure verbs_instructions", sum(cost.instructions for dump in dumps for cost in dump.costs
                                       if re.search("libibverbs|libmlx[45]", cost.library)))
