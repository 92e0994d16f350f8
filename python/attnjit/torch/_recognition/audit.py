"""Watches the operators of a model's own code, for whatever a few samples of it could miss.

Two smooth functions that agree on random inputs agree on all. So the values that change from call
to call may meet smooth operators only: no comparison, no clamp, and no read by the host.
"""

import functools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit.torch import _nested
from attnjit.torch._recognition import Differs, hollow

# Names have no underscores at their ends. ReLU and gating by a mask are smooth enough.
_ARITHMETIC_NAMES = """
    add radd iadd sub rsub isub mul rmul imul div rdiv idiv truediv rtruediv itruediv neg pow ipow
    multiply subtract divide true_divide addcmul
"""
_ARITHMETIC = frozenset(_ARITHMETIC_NAMES.split())
_SMOOTH_NAMES = """
    square sqrt rsqrt reciprocal exp log cos sin sigmoid silu relu softmax sum mean std var
    linear matmul rmatmul mm bmm addmm baddbmm einsum scaled_dot_product_attention
    layer_norm rms_norm dropout masked_fill where nan_to_num
    getitem setitem gather index_select index_add segment_reduce scatter_add take_along_dim
    cat concat stack chunk split unbind narrow select repeat repeat_interleave tile expand
    pad unfold view reshape flatten unflatten squeeze unsqueeze broadcast_to
    permute transpose swapaxes swapdims movedim moveaxis t
    clone copy contiguous detach float double half bfloat16 type
    get len dim ndimension size stride storage_offset numel nelement element_size get_device
    result_type is_floating_point is_complex is_contiguous is_inference
"""
_READ_FIRST_ARGUMENT = frozenset(("to", "type_as", "expand_as", "view_as", "reshape_as"))
_SMOOTH = frozenset(_SMOOTH_NAMES.split()) | _ARITHMETIC | _READ_FIRST_ARGUMENT
_READ_BY_HOST_NAMES = """
    __bool__ __int__ __float__ __index__ __contains__ __array__ item tolist numpy
    equal allclose is_nonzero nonzero argwhere unique
"""
_READ_BY_HOST = frozenset(_READ_BY_HOST_NAMES.split())


_KEEP_THE_STORAGE = frozenset(
    ("__get__", "dim", "size", "permute", "transpose", "unsqueeze", "squeeze", "expand", "chunk")
)


class _Kind(NamedTuple):
    writes: bool
    reads: int | None
    """How many of its first tensors' values it reads. None stands for all."""
    is_smooth: bool
    is_arithmetic: bool


@functools.cache
def _kind_of(name: str) -> _Kind:
    reads = 1 if name in _READ_FIRST_ARGUMENT else None
    if name.startswith("new_") or name.endswith("_like"):
        reads = 0
    bare = name.strip("_")
    return _Kind(hollow.is_in_place(name), reads, bare in _SMOOTH, bare in _ARITHMETIC)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Audit(TorchFunctionMode):
    """Raises `Differs` before an operator that it refuses, and notes that in `refusal`.

    With `fixed`, the code may use no other tensors than those and `varying`, and the host may read
    none. Without, it may read any, and write to none that it has not made.
    """

    def __init__(self, varying: Iterable[Tensor], fixed: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self._is_closed = fixed is not None
        self._varies = dict.fromkeys(map(_address, fixed or ()), False)  # by address
        self._varies |= dict.fromkeys(map(_address, varying), True)
        self.refusal: str | None = None
        self.constants: set[float] = set()
        """With `fixed`, the fractions that it has given to operators, such as an epsilon."""
        self.applied: list[Hashable] = []
        """The operators that the varying values have met, but for views."""

    def _refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason
        raise Differs(reason)

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, options = getattr(function, "__name__", "an operator"), options or {}
        if name in _KEEP_THE_STORAGE and not self._is_closed:  # half of a denoiser's calls
            return function(*arguments, **options)
        addresses, numbers = [], []
        for leaf in _nested.leaves((*arguments, *options.values())):
            if isinstance(leaf, Tensor):
                if leaf.numel():
                    addresses.append(_address(leaf))
            elif isinstance(leaf, int | float):
                numbers.append(leaf)
        kind, known = _kind_of(name), self._varies

        if self._is_closed:
            self.constants.update(x for x in numbers if type(x) is float and x % 1 > 0)
            if name in _READ_BY_HOST:
                self._refuse("its Python code reads a tensor's values, and so may branch on them")
            if not all(address in known for address in addresses):
                self._refuse("it reads a tensor that is neither its weight nor its argument")
        if kind.writes and addresses and addresses[0] not in known:
            self._refuse("it writes to its weights or to its other inputs")
        varies = any(map(known.get, addresses[: kind.reads]))
        if varies:
            if not kind.is_smooth:
                self._refuse(
                    f"it applies {name} to its input, and so may treat some values otherwise"
                )
            self.applied.append((name, *numbers) if kind.is_arithmetic else name)

        result = function(*arguments, **options)
        for tensor in (
            _nested.find(Tensor, arguments)[:1] if kind.writes else _nested.find(Tensor, result)
        ):
            if varies and not tensor.is_floating_point():
                self._refuse("it rounds its input, and so may treat some values otherwise")
            address = _address(tensor)
            if address not in addresses or (varies and (kind.writes or "out" in options)):
                known[address] = varies
        return result
