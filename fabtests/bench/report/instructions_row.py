# SPDX-License-Identifier: BSD-2-Clause
"""Prints a row's figures as CSV. Usage: WINDOW SINGLE EMPTY CONTROL, dumps of instructions.c."""
import re
import sys

from callgrind import Cost, Dump

COLUMNS = "send|rma", "post_receive", "receiver_poll", "sender_poll|flush"
LOCK = r"(?!.*unlock)_*(pthread_(mutex|spin|rwlock)_[a-z]*lock|mtx_[a-z]*lock|sem_[a-z]*wait)"
ALLOCATION = r"malloc|calloc|realloc|reallocarray|(posix_)?memalign|aligned_alloc|p?valloc"


def measured(dump: Dump) -> list[Cost]:
    return [cost for cost in dump.costs if cost.function.startswith("measured_")]


def calls(dump: Dump, callee: str) -> int:
    """Calls are counted even while instructions are not, which tells the two kinds apart."""
    return sum(c.calls for c in dump.costs if c.instructions and re.fullmatch(callee, c.callee))


def events(dump: Dump) -> dict[str, int]:
    # The program's own sched_yield(), which returns at once, stands for the kernel's.
    system_calls = sum(cost.system_calls for cost in measured(dump)) + calls(dump, "sched_yield")
    return {"locks": calls(dump, LOCK),
            "atomic instructions": sum(cost.atomics for cost in measured(dump)),
            "allocations": calls(dump, ALLOCATION),
            "system calls": system_calls}


window, single, empty, control = dumps = [Dump(path) for path in sys.argv[1:]]
for dump in dumps:
    if not dump.events.startswith("Ir Ge sysCount"):
        sys.exit(f"unexpected events: {dump.events}")
for dump in empty, single, window:
    total = sum(cost.instructions for cost in measured(dump))
    if not total or total != dump.instructions:
        sys.exit(f"the columns of dump '{dump.name}' add up to {total}, "
                 f"but callgrind collected {dump.instructions}")
for kind, count in events(control).items():
    if not count:
        sys.exit(f"callgrind did not see the control's {kind}")

figures = [sum(cost.instructions for cost in window.costs
               if re.fullmatch(f"measured_({column})", cost.function))
           / window.operations for column in COLUMNS]
figures += [dump.instructions / dump.operations for dump in (window, single, empty)]
print(*(f"{figure:.1f}" for figure in figures), window.operations + single.operations,
      *(count + events(single)[kind] for kind, count in events(window).items()), sep=",")
