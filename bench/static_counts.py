"""Counts the key loop's instructions on AMD targets, beside OpenFold3's Triton kernel.

These are static counts from the compilers' output, for bf16 triangle attention with 4 heads of 32.
They need no GPU, and are not timings.
"""

import argparse
import dataclasses
import json
import re
import subprocess
import types
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
from openfold3.core.kernels.triton import evoformer
from triton.backends.compiler import GPUTarget

import assembly

HEADS, HEAD_DIM = 4, 32
PER_SCORES = 1024
SIMDS = 4  # in a CDNA compute unit or an RDNA work-group processor


@dataclasses.dataclass(frozen=True)
class Chip:
    wave_size: int
    registers: int  # for each lane of a SIMD
    register_granule: int
    max_waves: int  # on a SIMD
    lds_bytes: int  # shared by the four SIMDs


CHIPS = {
    "gfx90a": Chip(64, 512, 8, 8, 64 << 10),
    "gfx942": Chip(64, 512, 8, 8, 64 << 10),
    "gfx1100": Chip(32, 1536, 24, 16, 128 << 10),
    "gfx1201": Chip(32, 1536, 24, 16, 128 << 10),
}


@dataclasses.dataclass
class Kernel:
    text: str
    waves: int  # in a block
    vgprs: int  # allocated; Triton's waves_per_eu option can raise it above those used
    spills: int
    lds_bytes: int
    tile_scores: int = 1  # a wave's scores in the loop are a multiple of this


def attnjit_kernel(program: str, target: str, length: int) -> Kernel:
    command = [program, "inspect", "--arch", target, "--length", str(length)]
    command += ["--heads", str(HEADS), "--head-dim", str(HEAD_DIM)]
    info = json.loads(subprocess.check_output([*command, "--json"]))
    waves, row_groups = map(int, re.findall(r"\d+", info["tile"])[:2])
    return Kernel(
        text=subprocess.check_output([*command, "--asm"], text=True),
        waves=waves * row_groups,
        vgprs=info["vgprs"],
        spills=info["vgpr_spills"] + info["sgpr_spills"],
        lds_bytes=info["lds_bytes"],
    )


def triton_kernel(target: str, length: int, contiguous_bias: bool) -> Kernel:
    """Goes through OpenFold3's own wrapper, with a driver that only names the target."""
    driver = types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("hip", target, CHIPS[target].wave_size),
        get_current_device=lambda: target,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    function = evoformer._attn_fwd.fn
    run = function.run
    compiled = []

    def compile_only(*arguments: Any, **options: Any) -> None:
        tile = options["BLOCK_SIZE_Q"] * options["BLOCK_SIZE_KV"]
        compiled.append((run(*arguments, **{**options, "warmup": True}), tile))

    q = torch.empty(1, length, length, HEADS, HEAD_DIM, dtype=torch.bfloat16)
    bias = q.new_empty(1, 1, length, length, HEADS).permute(0, 1, 4, 2, 3)
    mask = q.new_empty(1, length, 1, 1, length)
    with mock.patch.object(function, "run", compile_only):
        evoformer.TritonEvoformer(q, q, q, mask, bias.contiguous() if contiguous_bias else bias)
    ((kernel, tile),) = compiled
    text = kernel.asm["amdgcn"]
    figures = {name: int(n) for name, n in re.findall(r"\.(\w+):? +(\d+)\n", text)}
    return Kernel(
        text=text,
        waves=kernel.metadata.num_warps,
        vgprs=figures["amdhsa_next_free_vgpr"],
        spills=figures["vgpr_spill_count"] + figures["sgpr_spill_count"],
        lds_bytes=kernel.metadata.shared,
        tile_scores=tile // kernel.metadata.num_warps,
    )


def waves_per_simd(kernel: Kernel, chip: Chip) -> float:
    granules = -(-kernel.vgprs // chip.register_granule)
    by_registers = min(chip.max_waves, chip.registers // (granules * chip.register_granule))
    blocks = min(by_registers * SIMDS // kernel.waves, chip.lds_bytes // max(1, kernel.lds_bytes))
    return blocks * kernel.waves / SIMDS


def counts_of(kernel: Kernel, chip: Chip) -> dict[str, float]:
    loop = assembly.key_loop(assembly.parse(kernel.text))
    scores = assembly.scores_in(loop, chip.wave_size, HEAD_DIM)
    weight = PER_SCORES / (scores - scores % kernel.tile_scores)
    barriers = assembly.count(loop, "s_barrier") - assembly.count(loop, "s_barrier_signal")
    return {
        "instructions": len(loop) * weight,
        "lds_ops": assembly.count(loop, "ds_") * weight,
        "barriers": barriers * weight,
        "vgprs": kernel.vgprs,
        "spills": kernel.spills,
        "lds_bytes": kernel.lds_bytes,
        "waves_per_simd": waves_per_simd(kernel, chip),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[737, 1024])
    parser.add_argument("--arch", nargs="+", choices=CHIPS, default=list(CHIPS)[1:])
    parser.add_argument("--attnjit", default="attnjit", help="the program (default: from PATH)")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()

    print(f"Static counts; the first three are a wave's for every {PER_SCORES} scores.")
    print("target  length kernel            instructions LDS ops barriers VGPRs spills", end="")
    print("    LDS waves/SIMD  attnjit/this")
    rows = []
    for target in options.arch:
        for length in options.lengths:
            kernels = {
                "attnjit": attnjit_kernel(options.attnjit, target, length),
                "triton": triton_kernel(target, length, contiguous_bias=False),
                "triton-contiguous": triton_kernel(target, length, contiguous_bias=True),
            }
            counts = {name: counts_of(kernel, CHIPS[target]) for name, kernel in kernels.items()}
            for name, c in counts.items():
                rows.append({"target": target, "length": length, "kernel": name, **c})
                print(
                    f"{target:8}{length:6} {name:18}{c['instructions']:12.0f}{c['lds_ops']:8.1f}"
                    f"{c['barriers']:9.2f}{c['vgprs']:6}{c['spills']:7}{c['lds_bytes']:7}"
                    f"{c['waves_per_simd']:11g}"
                    f"{counts['attnjit']['instructions'] / c['instructions']:14.2f}"
                )
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
