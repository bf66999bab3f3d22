"""Reads the statistics of a pipeline, which each driver names in its own way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Statistics:
    """None stands for what the driver does not report."""

    subgroup_size: int
    instructions: int
    registers: int | None
    spills: int
    waves: int | None


@dataclass(frozen=True)
class Names:
    instructions: str
    registers: str | None
    spills: str
    waves: str | None


NAMES = {
    # A spilled SGPR goes to a lane of a VGPR and not to memory, so it is not counted.
    "radeon": Names("Instructions", "VGPRs", "Spilled VGPRs", "Subgroups per SIMD"),
    "intel": Names("Instructions", "Max live registers", "Spills", None),
    "asahi": Names("Instructions", "GPRs", "Spills", None),
    # Turnip does not tell spills from other stores to private memory.
    "freedreno": Names("Instruction Count", "Registers used", "STP Count", "Max Waves Per Core"),
    "panfrost": Names("Instructions", "Registers used", "Spills", "Threads"),
    "broadcom": Names("Instruction Count", None, "TMU Spills", "Thread Count"),
}


def read_statistics(driver: str, text: str) -> Statistics:
    """From lines of a name, a tab and a value."""
    values = dict(line.split("\t") for line in text.splitlines())
    names = NAMES[driver]

    def number(name: str) -> int:
        # Reading a renamed statistic as zero would let every pipeline pass.
        if name not in values:
            raise ValueError(f"the {driver} driver no longer reports '{name}', only {', '.join(values)}")
        return int(values[name])

    return Statistics(
        subgroup_size=number("Subgroup size"),
        instructions=number(names.instructions),
        registers=number(names.registers) if names.registers else None,
        spills=number(names.spills),
        waves=number(names.waves) if names.waves else None,
    )
