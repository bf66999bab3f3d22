"""How `./dev other-gpus` reads drivers' reports and judges them. None of this needs a driver."""

import json
from dataclasses import replace

import pytest

from common import ROOT
from tools import debian
from tools.other_gpus import compiling, limits, table
from tools.other_gpus.driver_statistics import Statistics, read_statistics
from tools.other_gpus.gpus import GPUS
from tools.other_gpus.machine_code import Loop, inner_loops
from tools.other_gpus.pipelines import NOT_DISPATCHED, Pipeline, read_capture

AMD_STATISTICS = """\
Subgroup size\t32
VGPRs\t96
Spilled SGPRs\t7
Spilled VGPRs\t3
Subgroups per SIMD\t10
Instructions\t1240
"""


def test_statistics_are_read_by_the_names_of_their_driver():
    assert read_statistics("radeon", AMD_STATISTICS) == Statistics(32, 1240, registers=96, spills=3, waves=10)
    v3d = "Subgroup size\t16\nInstruction Count\t900\nThread Count\t2\nTMU Spills\t5\nCycles\t1.5\n"
    assert read_statistics("broadcom", v3d) == Statistics(16, 900, registers=None, spills=5, waves=2)


def test_a_renamed_statistic_is_not_taken_for_zero():
    with pytest.raises(ValueError, match="no longer reports 'Spilled VGPRs'"):
        read_statistics("radeon", AMD_STATISTICS.replace("Spilled VGPRs", "Spills"))


# Each has a multiply-add and a scratch access outside its loop too.
ASSEMBLY = {
    "radeon": """\
BB0:
\tv_fmac_f32_e32 v0, v1, v2 ; 56000501
\tscratch_store_b32 off, v0, off
BB1:
\ts_cbranch_scc1 BB3
BB2:
\tscratch_load_b32 v0, off, off
\tv_dual_fmac_f32 v0, v1, v2 :: v_dual_fmac_f32 v3, v4, v5
\tv_dot2c_f32_f16_e32 v8, v44, v68
\tv_mad_u32_u24 v0, v1, v2, v3
\tv_wmma_f32_16x16x16_f16 v[8:11], v[72:79], v[88:95], v[8:11]
\ts_branch BB1
BB3:
\ts_endpgm
""",
    "intel": """\
        mad (16)         r59:f    r112:f   r100:f   r110<1>:f
(W)     send.ugm (16)    null     r38      // store.ugm.d32.a32.ss[a0.4]
L0:
(f0.0)  break (32)       jip:L1   uip:L1
(W)     send.ugm (1)     r10      r121     // load.ugm.d32x32t.a32.ss[a0.4]
        send.slm (32)    r118     r112     // load.slm.d32.a32.?
        mad (16)         r5:d     r1:d     r2:d     r3:w
(W)     dpas.8x8 (16)    r56<0>:f r16<0;0,0>:f r48<0;0,0>:hf r32<0;0,0>:hf {$8}
L1:
        while (32)       L0
""",
    "freedreno": """\
Native code for unnamed CL shader:
@in(r48.x)\tin0 (wrmask=0x7)
mad.f32 r9.w, r10.z, r18.y, r9.w
stp.u32 p[r0.x], r0.y, 1
l2:
(sy)(rpt2)mad.f32 r9.w, (r)r10.z, r18.y, (r)r9.w
ldp.u32 r0.y, p[r0.x], 1
(jp)br !p0.x, #l2
end
""",
    "panfrost": """\
   FMA.f32 r3, r3^, u10.w0, 0x0.neg
   STORE.i32.force.slot0 @r0, thread_local_pointer.w0, offset:0

   LOAD.i32.force.unsigned.slot2.wait2 @r0, thread_local_pointer.w0, offset:0
   LOAD.i128.unsigned.slot0 @r4:r5:r6:r7, r0, offset:-16
   BRANCHZ.reconverge r53^.h0, offset:2

   FMA.v2f16.wait0 r3, r3^, r4, r5
   BRANCHZ.eq.reconverge 0x0, offset:-5
""",
    "broadcom": """\
tidx rf50                     ; nop                         ; ldunif
nop                           ; umul24 rf51, rf50, rf0
add rf55, rf51, rf0           ; fmul rf1, rf2, rf3          ; ldunifrf.rf50
add tmuau, rf55, rf8          ; nop
add tmuau, rf55, rf8          ; fmul rf33, rf2.l, rf47.l
add tmua, rf50, rf8           ; nop                         ; thrsw
bu.anyap  -48, r:unif
""",
}


@pytest.mark.parametrize(
    ("driver", "expected"),
    [
        ("radeon", Loop(7, 2 + 2 + 128, "v_wmma_f32_16x16x16_f16", scratch_accesses=1)),
        ("intel", Loop(6, 64, "dpas.8x8", scratch_accesses=1)),
        ("freedreno", Loop(5, 3, "mad.f32", scratch_accesses=1)),
        ("panfrost", Loop(5, 2, "FMA.v2f16", scratch_accesses=1)),
        ("broadcom", Loop(3, 1, "fmul", scratch_accesses=1)),
    ],
)
def test_the_loop_is_found_in_each_drivers_assembly(driver, expected):
    assert inner_loops(driver, ASSEMBLY[driver]) == [expected]


def amd_assembly(outline):
    """From words: a digit is a label, `>N` branches to it, `f` is a multiply-add and `-` is anything else."""
    lines = {"f": "\tv_fma_f32 v0, v1, v2, v3", "-": "\ts_nop 0"}
    return "\n".join(
        lines.get(word) or (f"\ts_branch BB{word[1:]}" if word[0] == ">" else f"BB{word}:")
        for word in outline.split()
    )


@pytest.mark.parametrize(
    ("outline", "expected"),
    [
        ("f f f", []),
        ("1 - >1 f", []),
        ("1 f >1 2 f f - >2", [(4, 2, False), (2, 1, False)]),
        ("1 - 2 f f >2 >1", [(3, 2, True)]),
        ("1 f 2 f f >2 >1", [(3, 2, True), (5, 3, False)]),
        ("1 2 - >2 f f >1", [(5, 2, False)]),
        ("1 f >1 f >1", [(4, 2, False)]),
    ],
)
def test_loops_are_ordered_by_their_own_multiply_adds(outline, expected):
    loops = inner_loops("radeon", amd_assembly(outline))
    assert [(loop.instructions, loop.multiply_adds, loop.is_nested) for loop in loops] == expected


def test_kernels_are_matched_with_the_last_timed_pipelines(tmp_path):
    for name in ("a", "b", "check"):
        (tmp_path / f"{name}.statistics").write_text(AMD_STATISTICS)
    (tmp_path / "timed").write_text("a\nb\nb\na\nb\n")
    matmul = {
        "kernel": "matmul [1, 8, 16, 32] in tiles of [64, 32, 16] on x",
        "nodes": ["Reshape3", "q", "Add4"],
    }
    found = read_capture("radeon", "model", tmp_path, [matmul, {"kernel": "loops [8]", "nodes": []}, matmul])
    assert [(each.id, each.kind, each.node) for each in found] == [
        ("b", "matmul", "q"),
        ("a", "loops", ""),
        ("check", NOT_DISPATCHED, ""),
    ]
    assert (found[0].sizes, found[0].tile) == ((1, 8, 16, 32), (64, 32, 16))


LOOP = Loop(700, 1024, "v_dot2c_f32_f16", scratch_accesses=0)
SPILLING_LOOP = replace(LOOP, scratch_accesses=2)


def pipeline(
    kind="matmul", sizes=limits.COMPARED_MATMUL, tile=(64, 64, 16), spills=0, waves=4, loops=(LOOP,)
):
    summary = f"{kind} {list(sizes)} in tiles of {list(tile)} on some unit"
    return Pipeline("bert", "f00d", Statistics(32, 1000, 96, spills, waves), loops, "up", summary)


@pytest.mark.parametrize(
    ("gpu", "allowed", "refused", "reason"),
    [
        ("navi21", pipeline("loops"), pipeline("loops", spills=1), "has 1 spills, and may have 0"),
        ("m1", pipeline(waves=None), pipeline(spills=1), "may have 0"),
        ("tgl", pipeline(spills=47), pipeline(spills=48), "may have 47"),
        ("lnl", pipeline(spills=86), pipeline(spills=87), "may have 86"),
        ("polaris10", pipeline(spills=9), pipeline(waves=3), "room for 3 waves"),
        ("strix1", pipeline("loops", waves=1), pipeline("attention", waves=2), "room for 2 waves"),
        ("dg2", pipeline(sizes=(1, 128, 3072, 768), tile=(16, 16)), pipeline(tile=(32, 128)), "than 64x64"),
        ("bmg", pipeline(tile=(64, 32)), pipeline(tile=(32, 32)), "smaller than 32x64"),
        ("navi31", pipeline(), pipeline(loops=[replace(LOOP, instructions=701)]), "0.685 instructions"),
        ("gfx1201", pipeline(sizes=(1, 8, 8, 8), loops=[]), pipeline(loops=[]), "cannot be compared"),
        ("mali", pipeline(spills=5), pipeline(spills=5, loops=[LOOP, SPILLING_LOOP]), "2 scratch accesses"),
        ("v3d", pipeline("loops", spills=5, loops=[]), pipeline(spills=5, loops=[]), "no inner loop"),
    ],
)
def test_each_limit_parts_a_good_pipeline_from_a_bad_one(gpu, allowed, refused, reason):
    assert limits.faults(GPUS[gpu].limits, allowed, llama_cpp_matmul=pipeline()) == []
    (fault,) = limits.faults(GPUS[gpu].limits, refused, llama_cpp_matmul=pipeline())
    assert reason in fault


def test_the_matmul_does_not_pass_for_want_of_llama_cpp():
    assert limits.faults(GPUS["navi21"].limits, pipeline(), llama_cpp_matmul=None)


def test_the_table_and_the_summary():
    pipelines = [pipeline(), pipeline(), replace(pipeline("loops", spills=3, waves=1, loops=[]), id="beef")]
    last_cells = [line.split()[-10:] for line in table.table(pipelines).splitlines()[2:]]
    assert last_cells == [
        ["32", "96", "0", "4", "700", "1024", "0.684", "0", "v_dot2c_f32_f16", "f00d"],
        ["32", "96", "3", "1", "-", "-", "-", "-", "-", "beef"],
    ]
    assert table.summary(pipelines).startswith(
        "2 pipelines, 1 spill (at most 3), waves of matmul and attention at least 4"
    )


@pytest.mark.parametrize("gpu", GPUS)
def test_each_gpu_has_a_recorded_description(gpu):
    (device,) = json.loads((ROOT / f"tests/data/devices/{gpu}.json").read_text())
    assert "Mesa" in device["driver"]


def test_the_mirror_is_that_of_debians_own_archive():
    others = "http://a.example/debian-security/ main\nhttp://b.example/linux/debian/ stable\n"
    assert debian.archive_among(others) is None
    assert debian.archive_among(others + "http://c.example/debian/ main\n") == "http://c.example/debian/"


def test_a_decoder_has_a_run_for_each_archive_of_inputs(tmp_path):
    model = tmp_path / "llama/model.onnx"
    model.parent.mkdir()
    assert compiling.runs_of(model) == [compiling.Run("llama", model, [])]
    for name in ("step", "prefill"):
        model.with_name(f"{name}.npz").touch()
    prefill, step = compiling.runs_of(model)
    assert (prefill.name, step.name) == ("llama-prefill", "llama-step")
    assert step.arguments == ["--input", model.with_name("step.npz"), "--resident", "present"]
