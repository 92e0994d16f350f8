"""The weights of AlphaFold3's denoiser, in one form for all the models that have it."""

import dataclasses
import enum
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from attnjit.torch._diffusion import Unfit

Value = TypeVar("Value")


def the_one(values: Iterable[Value], what: str) -> Value:
    """Of a setting that the operations take once for a whole stack."""
    first, *others = dict.fromkeys(values)
    if others:
        raise Unfit(f"its blocks differ in {what}")
    return first


def matrix(linear: Any) -> Tensor:
    """Of a linear layer in a place where the operations add no bias."""
    if linear.bias is not None:
        raise Unfit("a projection has a bias")
    return linear.weight


def _bias(linear: Any) -> Tensor:
    return torch.zeros_like(linear.weight[:, 0]) if linear.bias is None else linear.bias


@dataclasses.dataclass(frozen=True)
class Projection:
    """`weight @ norm(x) + bias`. With a gate, that is multiplied by `silu(gate @ norm(x))`."""

    weight: Tensor
    bias: Tensor | None = None
    norm: Any = None
    """A layer norm of the model's."""
    gate: Tensor | None = None


def projection(linear: Any, norm: Any = None) -> Projection:
    return Projection(linear.weight, linear.bias, norm)


@dataclasses.dataclass(frozen=True)
class Transition:
    up: Projection
    down: Projection


def transition(norm: Any, swish: Any, up: Any, down: Any) -> Transition:
    return Transition(Projection(matrix(up), norm=norm, gate=matrix(swish)), projection(down))


@dataclasses.dataclass(frozen=True)
class AdaLN:
    """`sigmoid(scale(c)) * norm(x) + shift(c)`, where c is `conditioning_norm(conditioning)`."""

    norm: Any
    conditioning_norm: Any
    scale: Any
    shift: Any

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        norm, conditioning_norm = self.norm, self.conditioning_norm
        if not (norm.weight is norm.bias is conditioning_norm.bias is None):
            raise Unfit("an adaptive norm has more weights than the model's")
        return {
            f"{prefix}_norm_weight": conditioning_norm.weight,
            f"{prefix}_scale_weight": self.scale.weight,
            f"{prefix}_scale_bias": _bias(self.scale),
            f"{prefix}_shift_weight": matrix(self.shift),
        }


@dataclasses.dataclass(frozen=True)
class Block:
    """Attention and a transition, each between an AdaLN and a gate. `Any` is a linear layer."""

    heads: int
    attention_norm: AdaLN
    qkvgo: Sequence[Any]
    attention_gate: Any
    transition_norm: AdaLN
    ups: Sequence[Tensor]
    """The matrix before the SiLU, and the one or two whose results multiply its."""
    down: Any
    transition_gate: Any
    key_norm: AdaLN | None = None

    @property
    def norms(self) -> dict[str, AdaLN]:
        norms = {"attention": self.attention_norm, "transition": self.transition_norm}
        return norms if self.key_norm is None else norms | {"key": self.key_norm}

    def tensors(self) -> dict[str, Tensor]:
        """By the names that the operations give them."""
        q, *others = self.qkvgo
        named = {"q_weight": q.weight, "q_bias": _bias(q), "down_weight": matrix(self.down)}
        named |= {f"{n}_weight": matrix(m) for n, m in zip("kvgo", others, strict=True)}
        named |= zip(("swish_weight", "up_weight", "second_up_weight"), self.ups, strict=False)
        for name, gate in ("attention", self.attention_gate), ("transition", self.transition_gate):
            named |= {f"{name}_gate_weight": gate.weight, f"{name}_gate_bias": _bias(gate)}
        for name, norm in self.norms.items():
            named |= norm.tensors(name)
        return named


class Keys(enum.IntEnum):
    """What an atom block makes its keys and values from, as the operation numbers it."""

    QUERIES_INPUT = 0
    OWN_NORM = 1
    OWN_NORM_OF_QUERIES_INPUT = 2


class Stack:
    """Blocks in a row, which one call runs."""

    def __init__(self, blocks: Sequence[Block], keys: Keys = Keys.QUERIES_INPUT) -> None:
        if not blocks:
            raise Unfit("a transformer has no block")
        self.blocks, self.keys = [block.tensors() for block in blocks], keys
        norms = [adaln for block in blocks for adaln in block.norms.values()]
        eps = (norm.eps for adaln in norms for norm in (adaln.norm, adaln.conditioning_norm))
        self.eps: float = the_one(eps, "their norms' epsilon")
        self.heads: int = the_one((block.heads for block in blocks), "their heads")
        self.hidden: int = the_one((len(block.ups[0]) for block in blocks), "their width")
        self.has_second_up = len(blocks[0].ups) == 3


@dataclasses.dataclass(frozen=True)
class Weights:
    """Those that each step uses, in the order in which the paper has them."""

    sigma_data: float | None
    """None if the sampler scales the coordinates and takes the noise level's logarithm."""
    frequencies: Tensor
    phases: Tensor
    """Noise level t gives `cos(2 pi (frequencies * log(t / sigma_data) / 4 + phases))`."""
    noise_to_single: Projection
    single_transitions: Sequence[Transition]
    coordinates_to_atoms: Projection
    encoder: Stack
    atoms_to_tokens: Projection
    """Followed by a ReLU, and the mean over each token's atoms."""
    single_to_tokens: Projection
    transformer: Stack
    tokens_to_atoms: Projection
    decoder: Stack
    atoms_to_coordinates: Projection
