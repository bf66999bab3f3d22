"""Finds the inner loops in the disassembly of each driver, and counts what they do."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

# Multiply-adds are counted for one invocation. A matrix instruction's are divided among this many at any
# subgroup size, since the instruction does the same work at each.
LANES = 32


@dataclass(frozen=True)
class Instruction:
    opcode: str = ""
    multiply_adds: int = 0
    # Whether it reads or writes scratch memory, where spilled registers go.
    uses_scratch: bool = False
    # A label, or the index of an instruction.
    branches_to: str | int | None = None


# An instruction, or a label.
Line = Instruction | str


@dataclass(frozen=True)
class Loop:
    instructions: int
    multiply_adds: int
    # The one that does most of the multiply-adds.
    opcode: str
    scratch_accesses: int
    # If so, the counts leave out what the outer loop does, such as filling shared memory.
    is_nested: bool = False

    @property
    def instructions_per_multiply_add(self) -> float:
        return self.instructions / self.multiply_adds


def amd_multiply_adds(opcode: str) -> int:
    if shape := re.match(r"v_wmma_\w+?_(\d+)x(\d+)x(\d+)", opcode):
        return int(shape[1]) * int(shape[2]) * int(shape[3]) // LANES
    if dot := re.match(r"v_(?:dual_)?dot(\d)", opcode):
        return int(dot[1])
    if opcode.startswith("v_pk_fma"):
        return 2
    return 1 if re.match(r"v_(dual_)?(fma|mad|mac)(c|ak|mk)?_(legacy_)?(f16|f32|mix)", opcode) else 0


def read_amd(text: str) -> Iterator[Line]:
    for line in text.splitlines():
        if label := re.match(r"(BB\d+):", line):
            yield label[1]
        elif line.startswith("\t"):
            # RDNA3 issues two operations in one instruction, written `FIRST :: SECOND`.
            opcodes = re.findall(r"(?:^\t|:: )(\w+)", line)
            target = re.match(r"\ts_c?branch\w* (BB\d+)", line)
            work = sum(map(amd_multiply_adds, opcodes))
            opcode = re.sub(r"_e(32|64)$", "", max(opcodes, key=amd_multiply_adds, default=""))
            yield Instruction(opcode, work, opcode.startswith("scratch_"), target[1] if target else None)


def read_intel(text: str) -> Iterator[Line]:
    for line in text.splitlines():
        if label := re.match(r"(L\d+):", line):
            yield label[1]
        elif parts := re.match(r"(?:\(\S+\))?\s+([a-z][\w.]*) \((\d+)\S*\)(.*)", line):
            opcode, width, operands = parts[1], int(parts[2]), parts[3]
            work = 4 if opcode == "dp4a" else 1 if opcode == "mad" and re.search(r":h?f\b", operands) else 0
            if systolic := re.match(r"dpas\.(\d)x(\d)", opcode):
                # Each stage multiplies 32 bits of operands.
                work = int(systolic[1]) * int(systolic[2]) * width * (2 if ":hf" in operands else 4) // LANES
            # Scratch is the surface that a0 names, and before Xe-HPG the stateless one, number 253.
            uses_scratch = ".ss[a0" in operands or "bti(253)" in operands
            target = re.search(r"L\d+", operands) if opcode == "while" else None
            yield Instruction(opcode, work, uses_scratch, target[0] if target else None)


def read_adreno(text: str) -> Iterator[Line]:
    for line in text.splitlines():
        if label := re.match(r"(l\d+):", line):
            yield label[1]
        elif parts := re.match(r"((?:\(\w+\) ?)*)([a-z][\w.]*)(?: |$)", line):
            opcode, target = parts[2], re.search(r"#(l\d+)", line)
            work = 4 if opcode.startswith("dp4acc") else 1 if opcode.startswith("mad.f") else 0
            instruction = Instruction(
                opcode, work, opcode[:3] in ("ldp", "stp"), target[1] if target else None
            )
            # (rptN) issues it N more times.
            repeats = re.search(r"rpt(\d)", parts[1])
            yield from [instruction] * (1 + int(repeats[1]) if repeats else 1)


def read_mali(text: str) -> Iterator[Line]:
    widths = {"FMA.f32": 1, "FMA.v2f16": 2, "IDP.v4s8": 4, "IDP.v4u8": 4}
    for index, line in enumerate(filter(str.strip, text.splitlines())):
        opcode = ".".join(line.split()[0].split(".")[:2])
        offset = re.search(r"BRANCH.*offset:(-?\d+)", line)
        target = index + 1 + int(offset[1]) if offset else None
        # Only the accesses to thread-local storage have this modifier.
        yield Instruction(opcode, widths.get(opcode, 0), ".force" in line, target)


def read_v3d(text: str) -> Iterator[Line]:
    # A spill is an ordinary access, whose address comes from the thread's index. Nothing else reads that.
    from_thread_index: set[str] = set()
    for index, line in enumerate(filter(str.strip, text.splitlines())):
        operations = [words for part in line.split(";") if (words := part.replace(",", " ").split())]
        writes = {
            words[1]: words[0] == "tidx" or not from_thread_index.isdisjoint(words[2:])
            for words in operations
            if len(words) > 1
        }
        writes.update(dict.fromkeys(re.findall(r"\bld\w+\.(rf\d+)", line), False))
        from_thread_index -= writes.keys()
        from_thread_index |= {
            name for name, is_derived in writes.items() if is_derived and name.startswith("rf")
        }
        # The offset is in bytes, from the end of the branch's three delay slots.
        offset = re.match(r"bu?(?:\.\w+)?\s+(-?\d+)", line)
        # V3D has no fused multiply-add, so its multiplications are counted.
        widths = {"fmul": 1, "vfmul": 2, "v8dot": 4}
        opcode = max((words[0].split(".")[0] for words in operations), key=lambda name: widths.get(name, 0))
        uses_scratch = any(is_derived and name.startswith("tmua") for name, is_derived in writes.items())
        target = index + 4 + int(offset[1]) // 8 if offset else None
        yield Instruction(opcode, widths.get(opcode, 0), uses_scratch, target)


# Asahi shows no machine code.
READERS: dict[str, Callable[[str], Iterator[Line]]] = {
    "radeon": read_amd,
    "intel": read_intel,
    "freedreno": read_adreno,
    "panfrost": read_mali,
    "broadcom": read_v3d,
}


def loops_among(lines: Sequence[Line]) -> tuple[list[Instruction], list[range]]:
    """The instructions, and the indices of each loop: from its header to the last branch back to it."""
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in lines:
        if isinstance(line, str):
            labels[line] = len(instructions)
            continue
        instructions.append(line)
        target = labels.get(line.branches_to) if isinstance(line.branches_to, str) else line.branches_to
        if target is not None and target < len(instructions):
            ends[target] = len(instructions)
    return instructions, [range(start, end) for start, end in ends.items()]


def contains(outer: range, inner: range) -> bool:
    return outer != inner and outer.start <= inner.start and inner.stop <= outer.stop


def inner_loops(driver: str, text: str) -> list[Loop]:
    """The loops that have multiply-adds outside the loops within them, the one with the most first."""
    if driver not in READERS:
        return []
    instructions, spans = loops_among(list(READERS[driver](text)))

    def own_multiply_adds(span: range) -> int:
        own = set(span).difference(*(other for other in spans if contains(span, other)))
        return sum(instructions[index].multiply_adds for index in own)

    def counted(span: range) -> Loop:
        body = instructions[span.start : span.stop]
        by_opcode: Counter[str] = Counter()
        for instruction in body:
            by_opcode[instruction.opcode] += instruction.multiply_adds
        return Loop(
            instructions=len(body),
            multiply_adds=by_opcode.total(),
            opcode=by_opcode.most_common(1)[0][0],
            scratch_accesses=sum(instruction.uses_scratch for instruction in body),
            is_nested=any(contains(other, span) for other in spans),
        )

    work = {span: own_multiply_adds(span) for span in spans}
    return [counted(span) for span in sorted(spans, key=lambda span: (-work[span], len(span))) if work[span]]
