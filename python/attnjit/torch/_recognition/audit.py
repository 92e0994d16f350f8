"""Watches the operators of a model's own code, for whatever a few samples of it could miss.

Two smooth functions that agree on random inputs agree on all. So the values that change from call
to call may meet smooth operators only: no comparison, no clamp, and no read by the host.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit.torch import _nested
from attnjit.torch._recognition import Differs

# Names have no underscores at their ends. ReLU and gating by a mask are smooth enough.
_SMOOTH_NAMES = """
    add radd iadd sub rsub isub mul rmul imul div rdiv idiv truediv rtruediv itruediv neg pow ipow
    multiply subtract divide true_divide addcmul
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
_SMOOTH = frozenset(_SMOOTH_NAMES.split()) | _READ_FIRST_ARGUMENT
_READ_BY_HOST_NAMES = """
    __bool__ __int__ __float__ __index__ __contains__ __array__ item tolist numpy
    equal allclose is_nonzero nonzero argwhere unique
"""
_READ_BY_HOST = frozenset(_READ_BY_HOST_NAMES.split())
_ASSIGNMENTS = frozenset(f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv"))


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
        """The fractions that it has given to operators, such as an epsilon."""

    def _refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason
        raise Differs(reason)

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, options = getattr(function, "__name__", "an operator"), options or {}
        leaves = _nested.leaves((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.numel()]
        addresses = list(map(_address, tensors))
        self.constants.update(x for x in leaves if type(x) is float and x % 1 > 0)
        writes = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))

        if self._is_closed and name in _READ_BY_HOST:
            self._refuse("its Python code reads a tensor's values, and so may branch on them")
        if self._is_closed and not all(address in self._varies for address in addresses):
            self._refuse("it reads a tensor that is neither its weight nor its argument")
        if writes and addresses and addresses[0] not in self._varies:
            self._refuse("it writes to its weights or to its other inputs")
        reads_values = not name.startswith("new_") and not name.endswith("_like")
        read = addresses[:1] if name in _READ_FIRST_ARGUMENT else addresses
        varies = reads_values and any(map(self._varies.get, read))
        if varies and name.strip("_") not in _SMOOTH:
            self._refuse(f"it applies {name} to its input, and so may treat some values otherwise")

        result = function(*arguments, **options)
        for tensor in tensors[:1] if writes else _nested.find(Tensor, result):
            if varies and not tensor.is_floating_point():
                self._refuse("it rounds its input, and so may treat some values otherwise")
            address = _address(tensor)
            if address not in addresses or (varies and (writes or "out" in options)):
                self._varies[address] = varies
        return result
