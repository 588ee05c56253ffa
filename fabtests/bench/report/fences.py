# SPDX-License-Identifier: BSD-2-Clause
"""Prints the fences per operation in a dump that callgrind made with --dump-instr. Usage: DUMP."""
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

FENCE = re.compile(r"^ *([0-9a-f]+):\t(?:[slm]fence|d[ms]b)\b", re.MULTILINE)


@cache
def fences_in(library: str) -> set[int]:
    code = subprocess.run(["objdump", "--disassemble", "--no-show-raw-insn", library],
                          check=True, capture_output=True, text=True).stdout
    return {int(address, 16) for address in FENCE.findall(code)}


library, previous, operations, fences = "", "", 0, 0
for line in Path(sys.argv[1]).read_text(errors="replace").splitlines():
    if line.startswith("desc: Trigger:"):
        operations = int(line.split()[-1])
    elif line.startswith("ob="):
        library = line.removeprefix("ob=")
    elif line.startswith("0x") and not previous.startswith("calls=") and Path(library).exists():
        address, _, count = [*line.split(), "0"][:3]
        fences += int(count) * (int(address, 16) in fences_in(library))
    previous = line
if not fences:
    sys.exit("no fence was seen, though every doorbell needs one")
print(f"{fences / operations:.3f}")
