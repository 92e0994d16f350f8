"""Makes the patches take CPU tensors, with PyTorch's operators in place of the kernels.

What is left to test is all that a patch decides: weights, masks, layouts and residuals.
"""

import collections
from types import SimpleNamespace

from attnjit.torch import _attention, _kernels, _ops, _pair_kernels, _pair_plain, _plain


def stand_in(monkeypatch):
    """Returns a count of the calls of each operation."""
    calls = collections.Counter()

    def attention(q, k, v, bias, mask, gate, scale, precision, with_lse, with_stats):
        calls["attention"] += 1
        return *_plain.attention(q, k, v, bias, mask, gate, scale, with_lse), None

    def operator(*arguments):
        """For training, autograd differentiates the stand-in in place of the operator."""
        return attention(*arguments) if arguments[-1] else _ops.attention(*arguments)

    def pair_layer(layer, x, mask, weights, values, in_place):
        calls[layer] += 1
        calls["attention"] -= layer == "triangle_attention"  # the one inside it
        eps, residual, *options = values
        plain = _pair_plain.Layer(
            dict(zip(_pair_kernels.WEIGHTS[layer], weights, strict=True)), eps
        )
        update = getattr(plain, layer)(x, mask, *options).to(x.dtype)
        result = x + update if residual else update
        return x.copy_(result) if in_place else result.contiguous()

    monkeypatch.setattr(_attention, "on_gpu", lambda tensor: True)
    monkeypatch.setattr(_attention, "try_eager", lambda *_: None)
    monkeypatch.setattr(_attention, "_ops", SimpleNamespace(attention=operator))
    monkeypatch.setattr(_kernels, "forward", attention)
    monkeypatch.setattr(_pair_kernels, "run", pair_layer)
    return calls
