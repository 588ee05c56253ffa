# SPDX-License-Identifier: BSD-2-Clause
"""Reads an uncompressed callgrind dump that a program asked for with "NAME OPERATIONS"."""
import re
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    """A function's own cost or, if calls is not 0, that of its calls to callee and beyond."""
    library: str
    function: str
    callee: str
    calls: int
    instructions: int = 0
    atomics: int = 0
    system_calls: int = 0


class Dump:
    def __init__(self, path: str) -> None:
        lines = Path(path).read_text(errors="replace").splitlines()
        header = dict(line.rsplit(": ", 1) for line in lines if ": " in line)
        self.name, operations = header["desc: Trigger: Client Request"].split()
        self.operations = int(operations)
        self.events = header["events"]
        self.instructions = int(header["summary"].split()[0])
        self.costs: list[Cost] = []
        state = {"ob": "", "fn": "", "cfn": ""}
        for line in lines:
            calls = int(state.pop("calls", "0").split()[0])
            if line[:1].isdigit():
                self.costs.append(Cost(state["ob"], state["fn"], re.split("[@']", state["cfn"])[0],
                                       calls, *map(int, line.split()[1:4])))
            else:
                key, _, state[key] = line.partition("=")
