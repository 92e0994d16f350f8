"""A denoiser's weights as the operations read them, and the calls that use them.

They are packed again for each rollout, which takes a few milliseconds, so a changed weight counts.
"""

from typing import Any

from torch import Tensor

from attnjit._library import Precision
from attnjit.torch._diffusion import library
from attnjit.torch._diffusion.inputs import Inputs
from attnjit.torch._diffusion.library import Launch
from attnjit.torch._diffusion.weights import Projection, Stack


class PackedProjection:
    def __init__(self, projection: Projection, precision: Precision) -> None:
        weight, gate, norm = projection.weight, projection.gate, projection.norm
        self.width, self._precision = len(weight), precision
        matrices = {"b": weight.T, "b_gate": None if gate is None else gate.T}
        self._arguments: dict[str, Any] = {
            "packed": library.run("pack_gemm", precision, bias=projection.bias, **matrices),
            "n": self.width,
            "swiglu": gate is not None,
        }
        if norm is not None:
            self._arguments |= {
                "norm": True,
                "norm_weight": norm.weight,
                "norm_bias": norm.bias,
                "eps": norm.eps,
            }

    def launch(
        self, x: Tensor, out: Tensor, residual: Tensor | None = None, relu: bool = False
    ) -> Launch:
        arguments = {"a": x, "out": out, "residual": residual, "relu": relu, **self._arguments}
        return library.bind("gemm", self._precision, **arguments)


def pack_stack(
    operation: str, stack: Stack, precision: Precision, **scalars: int
) -> dict[str, Any]:
    """The operation's arguments that stand for the stack: its scalars, and `packed`."""
    arguments: dict[str, Any] = {
        "heads": stack.heads,
        "hidden": stack.hidden,
        "eps": stack.eps,
        "second_up": stack.has_second_up,
        **scalars,
    }
    packing, first = f"pack_{operation}", stack.blocks[0]
    row = library.output_like(packing, "packed", precision, **first, **arguments)
    rows = first["q_weight"].new_empty((len(stack.blocks), *row.shape), dtype=row.dtype)
    for block, out in zip(stack.blocks, rows, strict=True):
        library.run(packing, precision, packed=out, **block, **arguments)
    return arguments | {"packed": rows}


class AtomTransformer:
    """The encoder's or the decoder's, with all that it reads but the atoms themselves."""

    def __init__(self, stack: Stack, inputs: Inputs, bias: Tensor, precision: Precision) -> None:
        conditioning = inputs.atom_conditioning.contiguous()[:, None]
        weights = pack_stack(
            "atom_transformer",
            stack,
            precision,
            key_norm=stack.keys,
            channels=inputs.atoms.shape[-1],
            conditioning_channels=conditioning.shape[-1],
        )
        modulation = library.run(
            "atom_conditioning", precision, conditioning=conditioning, **weights
        )
        first_keys = inputs.first_keys.expand(len(conditioning), -1).contiguous()
        self._arguments = {
            "modulation": modulation,
            "bias": bias,
            "first_keys": first_keys,
            **weights,
        }
        self._precision = precision

    def launch(self, x: Tensor, out: Tensor) -> Launch:
        return library.bind("atom_transformer", self._precision, x=x, out=out, **self._arguments)
