"""The GPUs that Mesa's drivers can be shown, and what their machine code is held to."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Limits:
    """None sets no limit."""

    # For any pipeline, in the unit that the driver counts.
    most_spills: int | None = None
    forbids_spills_in_inner_loops: bool = False
    # For a matmul or an attention, on each SIMD.
    fewest_waves: int | None = None
    # A large matmul's, for each workgroup, either way round. Smaller tiles avoid spills by loading more.
    smallest_tile: tuple[int, int] = (64, 64)
    # Whether a large matmul may take no more instructions for each multiply-add than llama.cpp's.
    must_match_llama_cpp: bool = False


@dataclass(frozen=True)
class Gpu:
    name: str
    # Mesa's names, as in DRIVER_icd.json and libSHIM_noop_drm_shim.so.
    driver: str
    shim: str
    # What tells the shim which chip to be.
    variables: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = Limits()
    # Debian builds these drivers only for arm64.
    needs_qemu: bool = False


def amd(name: str, most_spills: int | None = None, must_match_llama_cpp: bool = False) -> Gpu:
    limits = Limits(most_spills, fewest_waves=4, must_match_llama_cpp=must_match_llama_cpp)
    return Gpu(name, "radeon", "amdgpu", {"AMDGPU_GPU_ID": name}, limits)


def intel(name: str, pci_id: int, cores: int, vector_engines: int, gib: int, limits: Limits) -> Gpu:
    return Gpu(
        name, "intel", "intel", {"PUMICE_INTEL_GPU": f"{pci_id:x} {cores} {vector_engines} {gib}"}, limits
    )


# The spills are those of the matmul of llama.cpp with ggml 0.27, under Mesa 26.2.
XE = Limits(most_spills=47)
XE2 = Limits(most_spills=86, smallest_tile=(32, 64))
MOBILE = Limits(forbids_spills_in_inner_loops=True)

GPUS = {
    gpu.name: gpu
    for gpu in (
        amd("polaris10"),
        amd("renoir", most_spills=0),
        amd("navi21", most_spills=0, must_match_llama_cpp=True),
        amd("navi31", most_spills=0, must_match_llama_cpp=True),
        amd("phoenix"),
        amd("strix1"),
        amd("gfx1201", most_spills=0, must_match_llama_cpp=True),
        intel("tgl", 0x9A49, cores=6, vector_engines=16, gib=0, limits=XE),
        intel("dg2", 0x56A0, cores=32, vector_engines=16, gib=16, limits=XE),
        intel("bmg", 0xE20B, cores=20, vector_engines=8, gib=12, limits=XE2),
        intel("lnl", 0x64A0, cores=8, vector_engines=8, gib=0, limits=XE2),
        Gpu("m1", "asahi", "asahi", limits=Limits(most_spills=0)),
        Gpu("a750", "freedreno", "freedreno", {"FD_GPU_ID": "750"}),
        Gpu("mali", "panfrost", "panfrost", {"PAN_GPU_ID": "a867"}, MOBILE, needs_qemu=True),
        Gpu("v3d", "broadcom", "v3d", limits=MOBILE, needs_qemu=True),
    )
}
