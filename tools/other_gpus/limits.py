"""Judges pipelines by the limits of their GPU."""

from collections.abc import Iterator

from tools.other_gpus.gpus import Limits
from tools.other_gpus.pipelines import Pipeline

# Batch, M, N and K of the matmul that is compared with llama.cpp's: BERT's widest, on 8 texts of 384 tokens.
COMPARED_MATMUL = (1, 3072, 3072, 768)


def is_large_matmul(pipeline: Pipeline) -> bool:
    """Whether it has 256 tiles of 64x64, so that filling the GPU is no reason for smaller ones."""
    if pipeline.kind != "matmul":
        return False
    _, rows, columns, _ = pipeline.sizes
    return min(rows, columns) >= 512 and rows * columns >= 1024 * 1024


def spill_faults(limits: Limits, pipeline: Pipeline) -> Iterator[str]:
    spills = pipeline.statistics.spills
    if limits.most_spills is not None and spills > limits.most_spills:
        yield f"has {spills} spills, and may have {limits.most_spills}"
    if limits.forbids_spills_in_inner_loops and pipeline.is_tiled and spills > 0:
        if not pipeline.loops:
            yield f"has {spills} spills, and no inner loop was found to be free of them"
        elif accesses := max(loop.scratch_accesses for loop in pipeline.loops):
            yield f"has {accesses} scratch accesses in an inner loop"


def size_faults(limits: Limits, pipeline: Pipeline) -> Iterator[str]:
    waves = pipeline.statistics.waves
    if limits.fewest_waves and pipeline.is_tiled and (waves or 0) < limits.fewest_waves:
        yield f"has room for {waves} waves, and needs {limits.fewest_waves}"
    if is_large_matmul(pipeline):
        shorter, longer = sorted(pipeline.tile[:2] or (0, 0))
        least_shorter, least_longer = limits.smallest_tile
        if shorter < least_shorter or longer < least_longer:
            yield f"has a tile smaller than {least_shorter}x{least_longer}"


def instruction_faults(limits: Limits, pipeline: Pipeline, peer: Pipeline | None) -> Iterator[str]:
    if not limits.must_match_llama_cpp or (pipeline.kind, pipeline.sizes) != ("matmul", COMPARED_MATMUL):
        return
    if pipeline.loop is None or peer is None or peer.loop is None:
        yield "cannot be compared with llama.cpp's, since an inner loop was not found"
        return
    ours, theirs = pipeline.loop.instructions_per_multiply_add, peer.loop.instructions_per_multiply_add
    if ours > theirs:
        yield f"takes {ours:.3g} instructions for each multiply-add, and llama.cpp's {theirs:.3g}"


def faults(limits: Limits, pipeline: Pipeline, llama_cpp_matmul: Pipeline | None) -> list[str]:
    """Each continues a sentence that begins with the pipeline."""
    return [
        *spill_faults(limits, pipeline),
        *size_faults(limits, pipeline),
        *instruction_faults(limits, pipeline, llama_cpp_matmul),
    ]
