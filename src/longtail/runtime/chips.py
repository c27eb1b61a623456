"""The Ascend chips that kernels are tiled for."""

from typing import NamedTuple

from longtail.runtime.tiling import Plan, plan

HASH_NS = 4  # What a core takes to hash one id: a guess, which only picks core counts.


class Chip(NamedTuple):
    name: str
    prefixes: tuple[str, ...]  # How the names of its models begin.
    target: str  # The model that kernels are lowered for where there is no hardware.
    buffer_bytes: int  # The usable part of each vector core's Unified Buffer.
    vector_cores: int  # Of its smallest model. Two share each Cube unit.
    register_based: bool  # Its compiler takes other options, and it has 64-bit lanes.
    architecture: str  # As Ascend C's compiler calls it.
    alignment: int = 32  # Bytes, in the Unified Buffer.

    def tile(self, item_bytes: int, most: int) -> int:
        """How many items a kernel holds at once: a power of two, as Triton's blocks are.

        `item_bytes` counts an item's input, output and temporaries. They get half of the buffer,
        so that the next tile can be loaded while this one is worked on. The tile is aligned even
        for items of one byte.
        """
        fitting = plan(
            most, item_ns=0, item_bytes=item_bytes, align=self.alignment,
            buffer_bytes=self.buffer_bytes // 2,
        ).tile  # fmt: skip
        return max(self.alignment, min(1 << fitting.bit_length() - 1, most))

    def share(self, size: int, tile: int, item_ns: float, on_cube: bool = False) -> Plan:
        """One block for each worker, which loops over its tiles. Small work gets one core."""
        cores = self.vector_cores // 2 if on_cube else self.vector_cores
        return plan(size, item_ns=item_ns, align=tile, cores=cores)

    def compiler_options(self) -> dict[str, bool]:
        return {
            "multibuffer": True,
            "compile_on_910_95": self.register_based,
            "enable_select_analysis": self.register_based,
            "enable_auto_bind_sub_block": not self.register_based,
        }


CHIPS = (
    Chip("910B", ("Ascend910B", "Ascend910_93"), "Ascend910B1", 192 << 10, 40, False, "dav-2201"),
    Chip("950", ("Ascend950", "Ascend910_95"), "Ascend950PR_9599", 248 << 10, 56, True, "dav-3510"),
)


def chip_of(model: str, vector_cores: int | None = None) -> Chip:
    for chip in CHIPS:
        if model.startswith(chip.prefixes):
            return chip._replace(vector_cores=vector_cores or chip.vector_cores)
    known = " and ".join(chip.name for chip in CHIPS)
    raise ValueError(f"the NPU is an {model}, but longtail has kernels for the {known} only")
