"""Notices writes to the tensors that a rollout takes as fixed."""

import collections
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

_version = operator.attrgetter("_version")


def _sums_of_weights(tensors: Sequence[Tensor]) -> list[Tensor]:
    """In a few launches, where a sum of each would take a thousand."""
    return [torch.stack(torch._foreach_norm(tensors))]


def _sums_of_inputs(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Integers are summed in their own type, for which PyTorch makes no wider copy."""
    sums = collections.defaultdict(list)
    for tensor in tensors:
        numbers = tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor
        dtype = torch.float32 if numbers.dtype in (torch.float16, torch.bfloat16) else numbers.dtype
        sums[dtype, numbers.device].append(numbers.sum(dtype=dtype))
    return [torch.stack(group) for group in sums.values()]


def _as_bytes(sums: Sequence[Tensor]) -> bytes:
    """In which a NaN equals itself."""
    return b"".join(each.cpu().view(torch.uint8).numpy().tobytes() for each in sums)


class FixedTensors:
    """PyTorch counts a tensor's writes, but not in inference mode or through `.data`. Sums tell."""

    def __init__(self, tensors: Sequence[Tensor], are_weights: bool) -> None:
        self._tensors, self._sum = tensors, _sums_of_weights if are_weights else _sums_of_inputs
        self._counted = [tensor for tensor in tensors if not tensor.is_inference()]
        self._writes, self._sums = self._count(), self._present_sums()

    def _count(self) -> int:
        return sum(map(_version, self._counted))

    def _present_sums(self) -> list[Tensor]:
        with torch.no_grad():
            return self._sum(self._tensors)

    def fingerprint(self) -> tuple[int, bytes]:
        """Of the tensors as they were at first. Waits for the GPU."""
        return self._writes, _as_bytes(self._sums)

    def were_written(self) -> bool:
        """Quick enough for every step."""
        return self._count() != self._writes

    def have_changed(self) -> bool:
        """Waits for the GPU."""
        return self.were_written() or _as_bytes(self._present_sums()) != _as_bytes(self._sums)
