"""Makes the patches take CPU tensors, with PyTorch's operators in place of the kernels.

What is left to test is all that a patch decides: weights, masks, layouts and residuals.
"""

import collections
from types import SimpleNamespace

from attnjit.torch import _attention, _kernels, _ops, _pair_kernels, _pair_plain, _plain


def stand_in(monkeypatch, also_launch=False):
    """Returns a count of the calls of each operation. `also_launch` is for a mock driver."""
    calls = collections.Counter()
    launch_attention, launch_pair_layer = _kernels.forward, _pair_kernels.run
    launch_packed = _kernels.run_packed

    def plain_attention(q, k, v, bias, mask, gate, scale=0.0):
        return _plain.attention(q, k, v, bias, mask, gate, scale, False)

    def attention(*arguments):
        calls["attention"] += 1
        if also_launch:
            launch_attention(*arguments)
        return *plain_attention(*arguments[:7]), None

    def run_packed(tensors, scale, precision, pack_only):
        """Here a packed bias is a dense one, which the later call's `bias` is a view of."""
        *inputs, out, packed = tensors
        calls["pack" if pack_only else "attention"] += 1
        if also_launch:
            launch_packed(tensors, scale, precision, pack_only)
        if pack_only:
            packed[: inputs[3].numel()] = inputs[3].flatten()
        else:
            out.copy_(plain_attention(*inputs, scale)[0])

    def operator(*arguments):
        """For training, autograd differentiates the stand-in in place of the operator."""
        return attention(*arguments[:-1]) if arguments[-2] else _ops.attention(*arguments)

    def pair_layer(layer, x, mask, weights, values, in_place):
        calls[layer] += 1
        if also_launch:
            launch_pair_layer(layer, x, mask, weights, values, in_place)
        named = dict(zip(_pair_kernels.WEIGHTS[layer], weights, strict=True))
        result = _pair_plain.run(layer, x, mask, named, values, in_place)
        return result if in_place else result.contiguous()

    monkeypatch.setattr(_attention, "on_gpu", lambda tensor: True)
    monkeypatch.setattr(_attention, "try_eager", lambda *_: None)
    monkeypatch.setattr(_attention, "_ops", SimpleNamespace(attention=operator))
    monkeypatch.setattr(_kernels, "forward", attention)
    monkeypatch.setattr(_kernels, "run_packed", run_packed)
    monkeypatch.setattr(_pair_kernels, "run", pair_layer)
    monkeypatch.setattr(_pair_plain, "_attention", SimpleNamespace(dispatch=plain_attention))
    return calls
