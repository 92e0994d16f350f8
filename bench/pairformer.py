"""Times OpenFold3's Pairformer stack with its stock attention, its Triton kernels and attnjit."""

import argparse
import contextlib
import functools
import itertools
import json
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from openfold3.core.model.latent.pairformer import PairFormerStack
from torch import Tensor

import attnjit

DEVICE = "cuda"
PATHS = ("stock", "triton", "attnjit")


def build_stack(blocks: int) -> torch.nn.Module:
    """The released model's sizes, with random weights in place of its zero initialisation."""
    stack = PairFormerStack(
        c_s=384,
        c_z=128,
        c_hidden_pair_bias=24,
        no_heads_pair_bias=16,
        c_hidden_mul=128,
        c_hidden_pair_att=32,
        no_heads_pair=4,
        no_blocks=blocks,
        transition_type="swiglu",
        transition_n=4,
        pair_dropout=0.25,
        fuse_projection_weights=False,
        blocks_per_ckpt=None,
        inf=1e9,
    )
    for layer in stack.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    return stack.to(DEVICE).eval()


def measure(run: Callable[[], tuple[Tensor, Tensor]], repeats: int) -> tuple[Tensor, float, int]:
    """The pair output, the median wall time in seconds, and the peak of allocated bytes."""
    pair = run()[1].cpu()
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        began = time.perf_counter()
        run()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    return pair, statistics.median(seconds), torch.cuda.max_memory_allocated()


def compare(
    stack: torch.nn.Module, tokens: int, options: argparse.Namespace
) -> list[dict[str, Any]]:
    """Errors are against the first path that ran, which is stock in float32."""
    mask = (torch.arange(tokens, device=DEVICE) < tokens - 20).float()[None]
    forward = functools.partial(
        stack,
        s=torch.randn(1, tokens, 384, device=DEVICE),
        z=torch.randn(1, tokens, tokens, 128, device=DEVICE),
        single_mask=mask,
        pair_mask=mask[:, None] * mask[:, :, None],
        chunk_size=options.chunk_size,
    )
    rows: list[dict[str, Any]] = []
    reference = None
    for dtype, path in itertools.product(("fp32", "bf16"), PATHS):
        rows.append({"tokens": tokens, "dtype": dtype, "path": path})
        run = functools.partial(forward, use_triton_triangle_kernels=path == "triton")
        patched = attnjit.patch(quiet=True) if path == "attnjit" else contextlib.nullcontext()
        print(f"{tokens:6} {dtype:5} {path:8}", end="")
        try:
            with patched, torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bf16"):
                pair, seconds, peak = measure(run, options.repeats)
        except Exception as failure:
            rows[-1]["failure"] = str(failure)
            print(" failed:", str(failure)[:200])
            continue
        reference = pair if reference is None else reference
        error = ((pair - reference).norm() / reference.norm()).item()
        rows[-1] |= {"ms": seconds * 1e3, "peak_bytes": peak, "error": error}
        print(f"{seconds * 1e3:9.1f} {peak / 2**30:9.2f} {error:9.1e}")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[384, 737])
    parser.add_argument("--blocks", type=int, default=4, help="the model has 48")
    parser.add_argument("--chunk-size", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    warnings.simplefilter("ignore")
    attnjit.configure(on_miss="block")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # OpenFold3's inference sets this too. It speeds up the linear layers of every path alike.
    torch.set_float32_matmul_precision("high")
    stack = build_stack(options.blocks)

    device = torch.cuda.get_device_name()
    print(f"{device}, {options.blocks} blocks\ntokens dtype path           ms  peak GiB     error")
    rows = [row for tokens in options.tokens for row in compare(stack, tokens, options)]
    if options.json:
        document = {"device": device, "blocks": options.blocks, "results": rows}
        options.json.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
