"""attnjit and its peers behind one interface.

A peer turns inputs into a function that returns out as [B, R, H, N, D], or a list of its B parts.
Copies that depend on q, k, v or the bias happen inside that function, and so are timed. A mask is
converted to the peer's convention beforehand, since a model could do that once.
"""

import dataclasses
import functools
import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cases import CALLS, Case, Inputs

Run = Callable[[], Tensor | list[Tensor]]


def attnjit_exact(x: Inputs) -> Run:
    from attnjit.torch import attention

    rows = slice(1 if CALLS[x.case.call].get("mask") == "shared" else None)
    mask = None if x.case.mask == "no-mask" else x.mask[:, rows]
    precision: Any = "tf32" if x.case.dtype == "tf32" else "full"
    return lambda: attention(x.q, x.k, x.v, x.bias, mask, precision=precision)


def _block_on_miss(_: list[Case]) -> None:
    import attnjit

    attnjit.configure(on_miss="block")


def _cache_only_generic_variants(cases: list[Case]) -> None:
    """Prewarms an empty cache for no length, then forbids compiles."""
    import attnjit

    folder = _scratch_folder().name
    backward = any(case.backward for case in cases)
    for heads, dim, dtype in {(case.shape.heads, case.shape.dim, case.dtype) for case in cases}:
        command = [sys.executable, "-m", "attnjit", "prewarm", "--cache-dir", folder]
        command += ["--heads", str(heads), "--head-dim", str(dim), "--dtype", dtype]
        subprocess.run(command + ["--backward"] * backward, check=True, capture_output=True)
    attnjit.configure(cache_dir=folder, on_miss="never")


@functools.cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def openfold3_triton(x: Inputs, contiguous_bias: bool = False) -> Run:
    from openfold3.core.kernels.triton.evoformer import TritonEvoformer

    q, k, v = (t.transpose(2, 3) for t in (x.q, x.k, x.v))
    batch, _, length, heads, _ = q.shape
    bias = q.new_zeros(batch, 1, heads, length, length) if x.bias is None else x.bias

    def run() -> Tensor:
        pair_bias = bias.contiguous() if contiguous_bias else bias
        return TritonEvoformer(q, k, v, x.mask, pair_bias, x.bias is not None).transpose(2, 3)

    return run


@functools.cache
def _compiled_flex() -> Callable[..., Tensor]:
    from torch.nn.attention.flex_attention import flex_attention

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor) -> Tensor:
        def add_terms(score: Tensor, row: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            score = score + mask[row, j]
            return score if bias is None else score + bias[head, i, j]

        return flex_attention(q, k, v, add_terms)

    torch._dynamo.config.recompile_limit = 1000
    torch._inductor.config.compile_threads = 1
    return torch.compile(attend, dynamic=False, fullgraph=True)


def flex(x: Inputs) -> Run:
    attend = _compiled_flex()

    def part(b: int) -> Tensor:
        bias = None if x.bias is None else x.bias[b, 0].contiguous()
        return attend(x.q[b], x.k[b], x.v[b], bias, x.mask[b, :, 0, 0])

    return lambda: [part(b) for b in range(len(x.q))]


def sdpa(x: Inputs, backend: SDPBackend) -> Run:
    """It takes one additive term, so the first row's mask stands for all rows."""
    _, _, heads, length, _ = x.q.shape

    def part(b: int) -> Tensor:
        term = x.mask[b, :1]
        if x.bias is not None:
            term = torch.add(x.bias[b], term, out=term.new_empty(1, heads, length, length))
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(x.q[b], x.k[b], x.v[b], term)

    return lambda: [part(b) for b in range(len(x.q))]


def stock(x: Inputs) -> Run:
    """The models' default: every score goes through memory."""

    def run() -> Tensor:
        scores = (x.q * x.q.shape[-1] ** -0.5) @ x.k.mT
        scores += x.mask
        if x.bias is not None:
            scores += x.bias
        return scores.softmax(-1) @ x.v

    return run


def trifast(x: Inputs) -> Run:
    from trifast import triangle_attention

    assert x.bias is not None
    q, k, v = (t.transpose(1, 2) for t in (x.q, x.k, x.v))
    bias, masked = x.bias.squeeze(1), x.mask[:, :, 0, 0] < 0
    return lambda: triangle_attention(q, k, v, bias, masked).transpose(1, 2)


def _forget_trifast_tuning() -> None:
    """It tuned while other peers shared the GPU; now it tunes again, alone."""
    kernels = importlib.import_module("trifast.triton")
    for name in ("_fwd", "_bwd_q", "_bwd_kv", "_bwd_b"):
        kernel = getattr(kernels, name)
        while not hasattr(kernel, "configs"):
            kernel = kernel.fn
        kernel.cache.clear()


def cuequivariance(x: Inputs) -> Run:
    from cuequivariance_ops_torch.triangle_attention import triangle_attention

    keep = x.mask == 0
    return lambda: triangle_attention(x.q, x.k, x.v, x.bias, keep)


def bionemo(x: Inputs) -> Run:
    """It chooses among its kernels itself, and takes each row's count of keys, not a mask."""
    from bionemo_ir._torch.attention_backend import HeuristicTriangleAttention

    assert x.bias is not None
    q, k, v = (t.transpose(2, 3) for t in (x.q, x.k, x.v))
    heads, dim = q.shape[-2:]
    backend = HeuristicTriangleAttention(0, heads, dim, heads)
    biases = [(x.mask[:, :, 0, 0] == 0).sum(-1, dtype=torch.int32), x.bias.squeeze(1)]
    return lambda: backend.forward(q, k, v, biases).transpose(2, 3)


def _miniworld_engine() -> Any:
    return importlib.import_module("miniworld_engine.kernels.triangle_attention.cuda.h100_sm90")


def miniworld_fp16(x: Inputs) -> Run:
    """Its inference core. Its layer projects straight to fp16, so the conversion is not timed."""
    core = _miniworld_engine()._core_h16()
    assert x.bias is not None
    q, k, v = (t.transpose(2, 3).half() for t in (x.q, x.k, x.v))
    bias = x.bias.squeeze(1).half()
    scale = q.shape[-1] ** -0.5
    mask = torch.where(x.mask[:, 0] < 0, -torch.inf, 0).half()

    def run() -> Tensor:
        scaled = torch.add(mask, bias, alpha=1 / scale, out=bias.new_empty(bias.shape))
        return core.triattn_fwd_h16(q, k, v, scaled, scale, False)[0].transpose(2, 3)

    return run


def miniworld(x: Inputs) -> Run:
    """The attention core of its H100 module, which also takes the mask inside the bias."""
    engine = _miniworld_engine()
    scale = x.q.shape[-1] ** -0.5
    mask = x.mask[:, 0] / scale

    class Core(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
            scaled = torch.add(mask, bias, alpha=1 / scale, out=bias.new_empty(bias.shape))
            out, lse, *_ = engine._core().triattn_fwd(q, k, v, scaled, scale, q.requires_grad)
            ctx.save_for_backward(q, k, v, scaled, out, lse)
            return out

        @staticmethod
        def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, ...]:
            q, k, v, scaled, out, lse = ctx.saved_tensors
            kernels = engine._bwd()
            delta = kernels.triattn_delta(grad_out, out)
            common = (q, k, v, scaled, grad_out, lse, delta, scale)
            grad_bias = torch.zeros_like(scaled, dtype=torch.float32)
            grad_k, grad_v = kernels.triattn_bwd_kv(*common)
            return engine.bwd_q(kernels, *common, grad_bias), grad_k, grad_v, grad_bias.to(q.dtype)

    assert x.bias is not None
    arguments = (*(t.transpose(2, 3) for t in (x.q, x.k, x.v)), x.bias.squeeze(1))
    return lambda: Core.apply(*arguments).transpose(2, 3)


@dataclasses.dataclass(frozen=True)
class Peer:
    bind: Callable[[Inputs], Run]
    takes: Callable[[Case], bool] = lambda _: True
    # Cases with different values compile in different processes.
    process: Callable[[int, Case], Hashable] = lambda _, __: 0
    before_compiling: Callable[[list[Case]], None] = lambda _: None
    before_timing: Callable[[], None] = lambda: None
    rival: bool = False  # one of the fastest


def _fits_miniworld(case: Case) -> bool:
    return case.shape.dim == 32 and case.tokens % 128 == 0 and case.shape.has_bias


PEERS = {
    "attnjit": Peer(attnjit_exact, process=lambda i, _: i % 4, before_compiling=_block_on_miss),
    "attnjit-generic": Peer(
        attnjit_exact,
        takes=lambda case: case.is_half and case.call == "triangle",
        before_compiling=_cache_only_generic_variants,
    ),
    "triton": Peer(openfold3_triton),
    "triton-contiguous": Peer(functools.partial(openfold3_triton, contiguous_bias=True)),
    "flex": Peer(flex, takes=lambda case: case.shape.dim >= 16, process=lambda i, _: i % 4),
    "cudnn": Peer(
        functools.partial(sdpa, backend=SDPBackend.CUDNN_ATTENTION),
        takes=lambda case: case.is_half,
    ),
    "sdpa-efficient": Peer(
        functools.partial(sdpa, backend=SDPBackend.EFFICIENT_ATTENTION),
        takes=lambda case: not case.is_half,
    ),
    "stock": Peer(stock, takes=lambda case: not case.is_half and case.forward_flops < 3e11),
    "trifast": Peer(
        trifast,
        takes=lambda case: case.is_half and case.call in ("triangle", "template"),
        process=lambda _, case: (case.call, (case.tokens - 1).bit_length()),
        before_timing=_forget_trifast_tuning,
    ),
    "cuequivariance": Peer(cuequivariance, takes=lambda case: case.shape.has_bias),
    "bionemo": Peer(
        bionemo,
        takes=lambda c: (
            c.is_half and c.shape.has_bias and c.mask != "random-mask" and not c.backward
        ),
        rival=True,
    ),
    "miniworld": Peer(
        miniworld, takes=lambda c: c.dtype == "bf16" and _fits_miniworld(c), rival=True
    ),
    "miniworld-fp16": Peer(
        miniworld_fp16,
        takes=lambda c: c.is_half and _fits_miniworld(c) and not c.backward,
        rival=True,
    ),
}


def runs(name: str, case: Case) -> bool:
    if name == "attnjit":
        return True
    if case.peers == "alone" or case.mask == "no-mask":
        return False
    return PEERS[name].takes(case) and (PEERS[name].rival or case.peers != "rivals")
