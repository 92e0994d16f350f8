"""What a denoiser computes from the trunk's outputs and the job's features, the same in each step.

Tensors are in float32, and begin with one batch dimension, unless it says otherwise.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit.torch._diffusion import Unfit
from attnjit.torch._diffusion.weights import matrix, the_one

QUERIES, KEYS = 32, 128  # of a window of atoms
_PAIRS_AT_ONCE = 1 << 20


def batched(tensor: Tensor, dimensions: int) -> Tensor:
    """With one batch dimension before the last so many."""
    return tensor.reshape(-1, *tensor.shape[-dimensions:])


def in_rows(function: Callable[[slice], Tensor], tokens: int) -> Tensor:
    """A `[..., tokens, tokens, channels]` from slices of its rows, to keep temporaries small."""
    step = max(1, _PAIRS_AT_ONCE // tokens)
    first = function(slice(0, step))
    if step >= tokens:
        return first
    whole = first.new_empty(*first.shape[:-3], tokens, *first.shape[-2:])
    whole[..., :step, :, :] = first
    for start in range(step, tokens, step):
        rows = slice(start, start + step)
        whole[..., rows, :, :] = function(rows)
    return whole


@dataclasses.dataclass(frozen=True)
class PairProjection:
    """The biases of a stack's blocks: `weight[block] @ norm[block](pairs)`."""

    pairs: Tensor
    """`[batch, ..., channels]`, in any float dtype."""
    weight: Tensor
    """`[blocks, heads, channels]`, with each norm's weight in it."""
    eps: float

    def dense(self) -> Tensor:
        """`[batch, ..., blocks * heads]`, by PyTorch's operators."""
        with torch.autocast(self.pairs.device.type, enabled=False):
            normed = functional.layer_norm(self.pairs.float(), self.pairs.shape[-1:], eps=self.eps)
            return functional.linear(normed, self.weight.flatten(0, 1))


def pair_projection(pairs: Tensor, norms: Sequence[Any], linears: Sequence[Any]) -> PairProjection:
    """A norm's bias adds the same to all the scores of a head, which the softmax does not see."""
    matrices = torch.stack([matrix(linear) for linear in linears]).float()
    scales = torch.stack([norm.weight for norm in norms]).float()
    eps = the_one((norm.eps for norm in norms), "their norms' epsilon")
    return PairProjection(pairs, matrices * scales[:, None], eps)


def centred_windows(atoms: int, device: torch.device) -> Tensor:
    """`[1, windows]`: the first key of each window, if its queries are in the keys' middle."""
    starts = torch.arange(0, atoms, QUERIES, dtype=torch.int32, device=device)
    return starts[None] - (KEYS - QUERIES) // 2


def at_keys(values: Tensor, first_keys: Tensor) -> Tensor:
    """`[batch, windows, keys]` from `[batch, atoms]`, with 0 where a key is no atom."""
    batch, atoms = values.shape
    index = first_keys[..., None] + torch.arange(KEYS, device=values.device)
    found = values.gather(1, index.clamp(0, atoms - 1).flatten(1).expand(batch, -1))
    return found.unflatten(1, (-1, KEYS)) * ((index >= 0) & (index < atoms))


def atom_bias(biases: Tensor, blocks: int, penalty: Tensor) -> Tensor:
    """Lays `[batch, windows, queries, keys, blocks * heads]` out as the atom transformer reads it.

    `penalty` is the mask's, and broadcasts to `[batch, windows, queries, keys]`.
    """
    if biases.shape[-3:-1] != (QUERIES, KEYS):
        raise Unfit(f"its windows have {biases.shape[-3]} queries and {biases.shape[-2]} keys")
    by_block = biases.unflatten(-1, (blocks, -1)).permute(4, 0, 1, 5, 2, 3)
    out = by_block.new_empty(by_block.shape, dtype=torch.float32)
    return torch.add(by_block, penalty.float().unsqueeze(2), out=out)


@dataclasses.dataclass(frozen=True)
class AtomsOfTokens:
    tokens_of_atoms: Tensor
    """int32 `[batch, atoms]`, and -1 for padding."""
    first_atoms: Tensor
    """int32 `[batch, tokens + 1]`."""
    shares: Tensor
    """`[batch, atoms]`: each atom's weight in its token's mean."""


def atoms_of_tokens(index: Tensor, is_real: Tensor, tokens: int, eps: float) -> AtomsOfTokens:
    """`index` has each atom's token. The model adds `eps` to the count that it divides by."""
    index = torch.where(is_real, index.long(), -1)
    rising = index.cummax(-1).values  # padding goes with the atoms before it, and weighs nothing
    if not ((rising == index) | ~is_real).all() or rising.max() >= tokens:
        raise Unfit("its atoms are not in the order of their tokens")
    numbers = torch.arange(tokens + 1, device=index.device).repeat(len(index), 1)
    counts = torch.zeros_like(numbers).scatter_add_(1, index + 1, torch.ones_like(index))
    shares = is_real / (counts.gather(1, index + 1).float() + eps)
    return AtomsOfTokens(index.int(), torch.searchsorted(rising, numbers, out_int32=True), shares)


@dataclasses.dataclass(frozen=True)
class Inputs:
    single: Tensor
    """`[batch, tokens, channels]`, before the noise level's features are added."""
    token_penalty: Tensor | None
    """`[batch, tokens]`, which the mask adds to each key's scores."""
    token_biases: PairProjection | Tensor
    """Or else finished ones: `[blocks, batch, heads, tokens, tokens]`, in any float dtype."""
    atoms: Tensor
    """`[batch, atoms, channels]`, before the coordinates' features are added."""
    atom_conditioning: Tensor
    first_keys: Tensor
    """int32 `[batch or 1, windows]`: each window's first key, which need not be an atom."""
    encoder_bias: Tensor
    decoder_bias: Tensor
    """As `atom_bias` gives them."""
    atoms_of_tokens: AtomsOfTokens
    atom_mask: Tensor | None = None
    """Multiplies the denoised coordinates, to whose shape it broadcasts."""
