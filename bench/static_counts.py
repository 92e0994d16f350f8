"""Counts the key loop's instructions on AMD targets, beside OpenFold3's Triton kernel.

These are static counts from the compilers' output, for triangle attention with 4 heads of 32. They
need no GPU, and are not timings. Only the loop's common path counts: a step that has no mask and
does not raise a row's maximum. Triton's loop always adds the mask and rescales.
"""

import argparse
import dataclasses
import itertools
import json
import re
import subprocess
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import assembly

HEADS, HEAD_DIM = 4, 32
PER_SCORES = 1024
KERNELS = ("forward", "backward_query", "backward_key")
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
    "gfx950": Chip(64, 512, 8, 8, 160 << 10),
    "gfx1100": Chip(32, 1536, 24, 16, 128 << 10),
    "gfx1201": Chip(32, 1536, 24, 16, 128 << 10),
}
DEFAULT_TARGETS = ["gfx942", "gfx1100", "gfx1201", "gfx950"]  # the last is too new for ROCm 6.3


@dataclasses.dataclass
class Kernel:
    text: str
    waves: int  # in a block
    vgprs: int  # allocated; Triton's waves_per_eu option can raise it above those used
    spills: int
    lds_bytes: int
    tile_scores: int = 1  # a wave's scores in the loop are a multiple of this
    step_exponentials: int = 0  # of a wave in one step, if that is known


def attnjit_kernel(program: str, target: str, length: int, dtype: str, name: str) -> Kernel | None:
    """None if the call has no such kernel."""
    command = [program, "inspect", "--arch", target, "--length", str(length), "--dtype", dtype]
    command += ["--heads", str(HEADS), "--head-dim", str(HEAD_DIM), "--kernel", name]
    command += ["--asm", "--json"] + ["--backward"] * name.startswith("backward")
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "matches none" in result.stderr + result.stdout:
        return None
    if result.returncode:
        raise SystemExit(result.stderr or result.stdout)
    info = json.loads(result.stdout)
    waves, row_groups, rows, tiles = map(int, re.findall(r"\d+", info["tile"])[:4])
    return Kernel(
        text=info["asm"],
        waves=waves * row_groups,
        vgprs=info["vgprs"],
        spills=info["vgpr_spills"] + info["sgpr_spills"],
        lds_bytes=info["lds_bytes"],
        step_exponentials=16 * rows * tiles,
    )


def triton_kernel(target: str, length: int, contiguous_bias: bool, dtype: str = "bf16") -> Kernel:
    """Goes through OpenFold3's own wrapper, with a driver that only names the target."""
    import torch
    import triton
    from openfold3.core.kernels.triton import evoformer
    from triton.backends.compiler import GPUTarget

    from cases import DTYPES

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

    q = torch.empty(1, length, length, HEADS, HEAD_DIM, dtype=DTYPES[dtype])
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
    loop = assembly.key_loop(assembly.parse(kernel.text), kernel.step_exponentials)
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


def kernels_of(
    options: argparse.Namespace, target: str, length: int, dtype: str
) -> Iterator[tuple[str, Kernel]]:
    for name in options.kernels:
        if kernel := attnjit_kernel(options.attnjit, target, length, dtype, name):
            yield name, kernel
        if name == "forward" and options.triton:
            yield "triton", triton_kernel(target, length, contiguous_bias=False, dtype=dtype)
            yield (
                "triton-contiguous",
                triton_kernel(target, length, contiguous_bias=True, dtype=dtype),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[737, 1024])
    parser.add_argument("--arch", nargs="+", choices=CHIPS, default=DEFAULT_TARGETS)
    parser.add_argument(
        "--dtype", nargs="+", choices=["bf16", "fp16", "fp32"], default=["bf16", "fp32"]
    )
    parser.add_argument("--kernels", nargs="+", default=KERNELS, help="default: %(default)s")
    parser.add_argument("--no-triton", dest="triton", action="store_false", help="attnjit alone")
    parser.add_argument("--attnjit", default="attnjit", help="the program (default: from PATH)")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()

    print(f"Static counts. The first three are a wave's for every {PER_SCORES} scores.")
    print("target  length dtype kernel            instructions LDS ops barriers", end="")
    print(" VGPRs spills    LDS waves/SIMD over gfx942")
    rows = []
    instructions = {}
    for target, length, dtype in itertools.product(options.arch, options.lengths, options.dtype):
        for name, kernel in kernels_of(options, target, length, dtype):
            c = counts_of(kernel, CHIPS[target])
            rows.append({"target": target, "length": length, "dtype": dtype, "kernel": name, **c})
            instructions[target, length, dtype, name] = c["instructions"]
            base = instructions.get(("gfx942", length, dtype, name))
            print(
                f"{target:8}{length:6} {dtype:6}{name:18}{c['instructions']:12.0f}"
                f"{c['lds_ops']:8.1f}{c['barriers']:9.2f}{c['vgprs']:6}"
                f"{c['spills']:7}{c['lds_bytes']:7}{c['waves_per_simd']:11g}",
                f"{c['instructions'] / base:11.2f}" if base else "",
                flush=True,
            )
    if not rows:
        parser.error(f"the call has none of the kernels {', '.join(options.kernels)}")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
