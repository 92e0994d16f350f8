"""Times the five pair layers of a Pairformer block beside their peers, in one run.

Every path adds its update to the pair tensor, except cuEquivariance's and `attnjit-update`, which
only make it. `attnjit` reads float32 weights in each call, as under `attnjit run`. The peers get
theirs in their own form beforehand, and so does `attnjit-packed`. Errors are of the update, against
OpenFold3's plain float32 path, and include the rounding of that sum.
"""

import argparse
import contextlib
import functools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from openfold3.core.model.latent.base_blocks import PairBlock
from torch import Tensor

import attnjit
import timing
from attnjit.torch import ops

DEVICE = "cuda"
LAYERS = {
    "outgoing": "tri_mul_out",
    "incoming": "tri_mul_in",
    "starting": "tri_att_start",
    "ending": "tri_att_end",
    "transition": "pair_transition",
}
PADDING = 20

Run = Callable[[Tensor], Tensor]


def _half(*linears: Any) -> list[Tensor]:
    return [linear.weight.bfloat16() for linear in linears]


def _trimul_matrices(m: Any) -> list[Any]:
    return [m.linear_a_p, m.linear_a_g, m.linear_b_p, m.linear_b_g, m.linear_g, m.linear_z]


def openfold3(name: str, m: Any, mask: Tensor) -> Run:
    """As its block calls the layer in inference: on Triton, in place, in chunks of 1024 rows."""
    options = {"use_triton_triangle_kernels": True, "inplace_safe": True}
    if name == "transition":
        return lambda z: z.add_(m(z, mask, chunk_size=1024))
    if name in ("outgoing", "incoming"):
        return lambda z: m(z, mask, _add_with_inplace=True, **options)

    def attend(z: Tensor) -> Tensor:
        view = z.transpose(-2, -3) if name == "ending" else z
        view += m(view, mask, chunk_size=1024, **options)
        return z

    return attend


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "transition": attnjit.torch.transition,
    "trimul": attnjit.torch.trimul,
    "triangle_attention": attnjit.torch.triangle_attention_layer,
}


def _describe(name: str, m: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The layer's operation, its weights and its flags."""
    norm = m.layer_norm_in if name in ("outgoing", "incoming") else m.layer_norm
    weights, flags = {"norm_weight": norm.weight, "norm_bias": norm.bias}, {}
    if name == "transition":
        operation = "transition"
        linears = {"a": m.swiglu.linear_a, "b": m.swiglu.linear_b, "out": m.linear_out}
    elif name in ("outgoing", "incoming"):
        operation, flags = "trimul", {"incoming": name == "incoming"}
        names = ("a", "a_gate", "b", "b_gate", "gate", "out", "out_norm")
        linears = dict(zip(names, [*_trimul_matrices(m), m.layer_norm_out], strict=True))
        weights["out_norm_bias"] = m.layer_norm_out.bias
    else:
        operation, flags = "triangle_attention", {"ending": name == "ending"}
        linears = {n: getattr(m.mha, f"linear_{n}") for n in "qkv"}
        linears |= {"bias": m.linear_z, "gate": m.mha.linear_g, "out": m.mha.linear_o}
    weights |= {f"{n}_weight": linear.weight for n, linear in linears.items()}
    return operation, weights, flags


def ours(name: str, m: Any, mask: Tensor, adds: bool = True) -> Run:
    operation, weights, flags = _describe(name, m)
    function = FUNCTIONS[operation]
    return lambda z: function(z, mask, **weights, **flags, residual=adds, inplace=adds)


def ours_packed(name: str, m: Any, mask: Tensor) -> Run:
    operation, weights, flags = _describe(name, m)
    function, packed = getattr(ops, operation), getattr(ops, f"pack_{operation}")(**weights)
    return lambda z: function(x=z, mask=mask, packed_weights=packed, **flags, residual=True, out=z)


def miniworld(name: str, m: Any, mask: Tensor) -> Run:
    """It takes a mask of tokens, and its transition none."""
    from miniworld_engine.kernels.transition.cuda.fused_sm90a import transition_fused_sm90a
    from miniworld_engine.kernels.triangle_attention.cuda import h100_sm90
    from miniworld_engine.kernels.trimul_inproj.cuda import h100_inference

    tokens = mask[:, 0].bool()
    if name in ("outgoing", "incoming"):
        weights = _half(*_trimul_matrices(m))
        weights += [*m.layer_norm_in.parameters(), *m.layer_norm_out.parameters()]
        direction = 1 if name == "outgoing" else 2
        return lambda z: h100_inference.inference(z, weights, tokens[0], direction, 1e-5)
    norm = list(m.layer_norm.parameters())
    if name == "transition":
        weights = _half(m.swiglu.linear_a, m.swiglu.linear_b, m.linear_out)
        return lambda z: transition_fused_sm90a(z, *norm, *weights, 1e-5)
    a = m.mha
    *front, out = _half(a.linear_q, a.linear_k, a.linear_v, a.linear_g, m.linear_z, a.linear_o)
    weights = [*norm, *h100_sm90.pack_front(*front), out]
    return lambda z: h100_sm90.inference(z, *weights, tokens, trans=name == "ending")


def cuequivariance(name: str, m: Any, mask: Tensor) -> Run:
    from cuequivariance_ops_torch import triangle_multiplicative_update

    a, a_gate, b, b_gate, gate, out = _half(*_trimul_matrices(m))
    weights = {"p_in_weight": torch.cat([a, b]), "g_in_weight": torch.cat([a_gate, b_gate])}
    weights |= {"g_out_weight": gate, "p_out_weight": out}
    for side in ("in", "out"):
        for part, tensor in getattr(m, f"layer_norm_{side}").named_parameters():
            weights[f"norm_{side}_{part}"] = tensor.bfloat16()
    return lambda z: triangle_multiplicative_update(z, name, mask, **weights)


PEERS: dict[str, Callable[[str, Any, Tensor], Run]] = {
    "attnjit": ours,
    "attnjit-packed": ours_packed,
    "attnjit-update": functools.partial(ours, adds=False),
    "miniworld": miniworld,
    "cuequivariance": cuequivariance,
    "openfold3": openfold3,
}
WITHOUT_RESIDUAL = "attnjit-update", "cuequivariance"  # trimul alone


def _runs(peer: str, name: str, tokens: int, dtype: str) -> bool:
    if peer == "attnjit":
        return True
    if dtype != "bf16" or tokens % 128 != 0:
        return False
    return peer not in WITHOUT_RESIDUAL or name in ("outgoing", "incoming")


def _exact_update(name: str, m: Any, z: Tensor, mask: Tensor) -> Tensor:
    torch.set_float32_matmul_precision("highest")
    view = z.transpose(-2, -3) if name == "ending" else z
    chunks = {} if name in ("outgoing", "incoming") else {"chunk_size": 64}
    update: Tensor = m(view.float(), mask.float(), **chunks)
    torch.set_float32_matmul_precision("high")
    return update.transpose(-2, -3) if name == "ending" else update


def measure(run: Run, z: Tensor, exact: Tensor, adds: bool, seconds: float) -> dict[str, float]:
    scratch = z.clone()
    wrong = (run(scratch).float() - (z if adds else 0) - exact)[:, :-PADDING, :-PADDING]
    error = (wrong.norm() / exact[:, :-PADDING, :-PADDING].norm()).item()
    del wrong
    return {"ms": timing.measure(lambda: run(scratch), seconds).ms, "error": error}


def compare(block: Any, tokens: int, options: argparse.Namespace) -> list[dict[str, Any]]:
    real = torch.arange(tokens, device=DEVICE) < tokens - PADDING
    mask = (real & real[:, None]).bfloat16()[None]
    z = torch.randn(1, tokens, tokens, 128, device=DEVICE).bfloat16()
    rows = []
    for name, attribute in LAYERS.items():
        layer = getattr(block, attribute)
        exact = _exact_update(name, layer, z, mask)
        for peer, dtype in [("attnjit", "fp32"), *((peer, "bf16") for peer in options.peers)]:
            if not _runs(peer, name, tokens, dtype):
                continue
            row: dict[str, Any] = {"tokens": tokens, "layer": name, "peer": peer, "dtype": dtype}
            given, adds = z if dtype == "bf16" else z.float(), peer not in WITHOUT_RESIDUAL
            mixed = torch.autocast(DEVICE, torch.bfloat16)
            try:
                with mixed if peer == "openfold3" else contextlib.nullcontext():
                    run = PEERS[peer](name, layer, mask)
                    row |= measure(run, given, exact, adds, options.seconds)
            except Exception as failure:
                row["failure"] = repr(failure)[:200]
            result = row.get("failure") or f"{row['ms']:8.3f} ms, error {row['error']:.1e}"
            print(f"{tokens:5} {name:11} {peer:15} {dtype} {result}", flush=True)
            rows.append(row)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[384, 590, 640, 737, 768, 1024])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=0.05, help="to time each layer and peer")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    warnings.simplefilter("ignore")
    attnjit.configure(on_miss="block")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    block = PairBlock(128, 128, 32, 4, "swiglu", 4, 0.25, False, 1e9).to(DEVICE).eval()
    for weight in block.parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)

    device = torch.cuda.get_device_name()
    print(device)
    rows = [row for tokens in options.tokens for row in compare(block, tokens, options)]
    if options.json:
        options.json.write_text(json.dumps({"device": device, "results": rows}, indent=1) + "\n")
    return int(any("failure" in row for row in rows if row["peer"] == "attnjit"))


if __name__ == "__main__":
    raise SystemExit(main())
