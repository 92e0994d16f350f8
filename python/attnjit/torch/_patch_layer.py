"""The public way to add a model's layer."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from attnjit import _ledger, _parts
from attnjit._library import Precision, precision_code
from attnjit._patch import Patch
from attnjit.torch._patching import install, mapping
from attnjit.torch._patching.replacement import Settings


def patch_layer(
    cls: type[nn.Module],
    operation: str,
    to_arguments: mapping.Map,
    *,
    plain: Mapping[str, Any] | None = None,
    precision: Precision | None = None,
) -> Patch:
    """Serves the `forward` of a class by a fused pair layer, wherever both compute the same.

    Args:
        operation: "trimul", "triangle_attention" or "transition".
        to_arguments: Takes a layer, and a dict of the arguments that its `forward` was given.
            Returns the operation's keywords. A linear layer or a norm stands for its tensors, as in
            `norm=layer.norm`, and `x` defaults to the first tensor.
        plain: Arguments or attributes with which the layer runs on PyTorch's operators alone, such
            as `{"use_kernels": False}`.
        precision: As in `attnjit.patch`.
    """
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise TypeError(f"{cls!r} is not a subclass of torch.nn.Module")
    chosen: Any = precision or os.environ.get("ATTNJIT_PRECISION") or None
    precision_code(chosen or "full")
    replacement = mapping.layer(cls, operation, to_arguments, plain)
    kernels = mapping.switching_off(own=plain or {})
    settings = Settings(
        chosen, _ledger.is_set("ATTNJIT_VERIFY"), _parts.kept_by_variable(), kernels
    )
    with contextlib.ExitStack() as undo:
        replaced, kept = install.install([replacement], settings, undo)
        for part, reason in kept.items():
            _ledger.warn_once(reason, f"attnjit will keep the model's own {part}: {reason}")
        return Patch(tuple(replaced), undo.pop_all().close)
