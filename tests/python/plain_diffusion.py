"""Puts diffusion_reference in the place of the operations of fused diffusion."""

import dataclasses

import torch

import diffusion_reference as reference
from attnjit.torch._diffusion import library


@dataclasses.dataclass
class Trace:
    """What the stand-ins have been asked to do."""

    calls: list = dataclasses.field(default_factory=list)
    precisions: set = dataclasses.field(default_factory=set)
    blocks: list = dataclasses.field(default_factory=list)
    """Each block's output, `[batch, samples, length, channels]`."""


class _Operations:
    """A packed row holds the place of its weights in a list. A packed bias is a dense one."""

    def __init__(self, trace):
        self._trace, self._packed = trace, []

    def _pack(self, packed=None, **arguments):
        tensors = {n: t.float().clone() for n, t in arguments.items() if torch.is_tensor(t)}
        self._packed.append(tensors)
        place = torch.tensor(len(self._packed) - 1)
        return place if packed is None else packed.copy_(place)

    pack_gemm = pack_diffusion_transformer = pack_atom_transformer = _pack

    def gemm(self, packed, out, n, swiglu, **arguments):
        matrices = self._packed[packed]
        assert (n, swiglu) == (out.shape[-1], "b_gate" in matrices)
        out.copy_(reference.gemm(**matrices, **arguments))

    def _stack(self, x, out, packed, biases, run_block, hidden, second_up):
        for place, bias in zip(packed, biases, strict=True):
            block = self._packed[place]
            assert (hidden, second_up) == (len(block["up_weight"]), "second_up_weight" in block)
            x = run_block(block, x, bias)
            self._trace.blocks.append(x)
        out.copy_(x)

    def diffusion_transformer(self, conditioning, mask, packed_bias, heads, eps, **others):
        def run_block(block, x, bias):
            return reference.token_block(block, x, conditioning, bias, mask, heads, eps)

        self._stack(biases=packed_bias, run_block=run_block, **others)

    def atom_conditioning(self, conditioning, **_):
        return conditioning.clone()

    def atom_transformer(self, modulation, bias, first_keys, heads, eps, key_norm, **others):
        widths = others.pop("channels"), others.pop("conditioning_channels")
        assert widths == (others["x"].shape[-1], modulation.shape[-1])
        assert first_keys.dtype == torch.int32 and bias.is_contiguous()

        def run_block(block, x, bias):
            return reference.atom_block(
                block, x, modulation, bias, first_keys, heads, eps, key_norm
            )

        self._stack(biases=bias, run_block=run_block, **others)

    def token_mean(self, out, **arguments):
        out.copy_(reference.token_mean(**arguments))

    def token_spread(self, out, **arguments):
        out.copy_(reference.token_spread(**arguments))

    def pair_bias(self, packed_bias=None, **arguments):
        biases = reference.pair_bias(**arguments)[:, :, None]
        return biases if packed_bias is None else packed_bias.copy_(biases)

    def pack_bias(self, bias, packed_bias=None):
        return bias if packed_bias is None else packed_bias.copy_(bias)

    def run(self, operation, precision, **arguments):
        self._trace.calls.append(operation)
        self._trace.precisions.add(precision)
        with torch.autocast("cpu", enabled=False):
            return getattr(self, operation)(**arguments)

    def bind(self, operation, precision, **arguments):
        return lambda: self.run(operation, precision, **arguments)

    def output_like(self, operation, output, precision, **arguments):
        with torch.autocast("cpu", enabled=False):
            return getattr(self, operation)(**arguments).to("meta")


def stand_in(monkeypatch):
    trace = Trace()
    operations = _Operations(trace)
    for name in ("bind", "run", "output_like"):
        monkeypatch.setattr(library, name, getattr(operations, name))
    return trace
