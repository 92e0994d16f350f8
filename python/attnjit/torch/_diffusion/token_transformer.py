"""The stack of token blocks, whose pair biases are the largest thing that a rollout holds."""

import functools
import sys

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch._diffusion import library
from attnjit.torch._diffusion.inputs import PairProjection
from attnjit.torch._diffusion.library import Launch
from attnjit.torch._diffusion.packed import pack_stack
from attnjit.torch._diffusion.weights import Stack

_SHARE_OF_FREE_MEMORY = 2 / 3  # the rest is for a step's activations, and for the sampler


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return sys.maxsize
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached))


def _packed_like(biases: PairProjection | Tensor, precision: Precision) -> Tensor:
    """One block's packed bias, with no memory."""
    if isinstance(biases, PairProjection):
        arguments = {"z": biases.pairs, "weight": biases.weight[:1], "eps": biases.eps}
        return library.output_like("pair_bias", "packed_bias", precision, **arguments)[0]
    bias = biases.new_empty((), dtype=torch.float32).expand_as(biases[0])
    return library.output_like("pack_bias", "packed_bias", precision, bias=bias[:, None])


def _pack(bias: Tensor, out: Tensor, precision: Precision) -> None:
    library.run("pack_bias", precision, bias=bias[:, None].float(), packed_bias=out)


class TokenTransformer:
    """Holds all the blocks' biases if they fit. If not, each step makes them, a group at a time."""

    def __init__(
        self,
        stack: Stack,
        biases: PairProjection | Tensor,
        penalty: Tensor | None,
        precision: Precision,
    ) -> None:
        self._weights = pack_stack("diffusion_transformer", stack, precision)
        self._penalty, self._precision = penalty, precision
        blocks = len(stack.blocks)
        one = _packed_like(biases, precision)
        device = self._weights["packed"].device
        group = min(max(_budget(device) // one.nbytes, 1), blocks)
        room = torch.empty(group, *one.shape, dtype=one.dtype, device=device)
        self._groups: list[tuple[slice, Tensor, list[Launch]]] = []
        for first in range(0, blocks, group):
            rows, out = slice(first, first + group), room[: blocks - first]
            making = self._making(biases, rows, out)
            if group == blocks:
                for launch in making:
                    launch()
                making = []  # which lets go of the pair tensor
            self._groups.append((rows, out, making))

    def _making(self, biases: PairProjection | Tensor, rows: slice, out: Tensor) -> list[Launch]:
        if isinstance(biases, PairProjection):
            arguments = {"z": biases.pairs, "weight": biases.weight[rows], "eps": biases.eps}
            return [library.bind("pair_bias", self._precision, packed_bias=out, **arguments)]
        return [
            functools.partial(_pack, bias, packed, self._precision)
            for bias, packed in zip(biases[rows], out, strict=True)
        ]

    def launches(self, x: Tensor, conditioning: Tensor) -> list[Launch]:
        """They update x in place."""
        launches: list[Launch] = []
        for rows, biases, making in self._groups:
            stack = library.bind(
                "diffusion_transformer",
                self._precision,
                x=x,
                out=x,
                conditioning=conditioning,
                mask=self._penalty,
                packed_bias=biases,
                **self._weights | {"packed": self._weights["packed"][rows]},
            )
            launches += *making, stack
        return launches
