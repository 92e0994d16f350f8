"""Makes the patches take CPU tensors, with PyTorch's operators in place of the kernels.

What is left to test is all that a patch decides: weights, masks, layouts and residuals.
"""

import collections
from types import SimpleNamespace

from torch import Tensor

import plain_diffusion
from attnjit.torch import _attention, _kernels, _operators, _ops, _pair_plain, _plain


def stand_in(monkeypatch, also_launch=False):
    """Returns a count of the calls of each operation. `also_launch` is for a mock driver."""
    calls = collections.Counter()
    launch_attention, launch = _kernels.forward, _operators.run

    def plain_attention(q, k, v, bias, mask, gate, scale=0.0):
        return _plain.attention(q, k, v, bias, mask, gate, scale, False)

    def attention(*arguments):
        calls["attention"] += 1
        if also_launch:
            launch_attention(*arguments)
        return *plain_attention(*arguments[:7]), None

    def operator(*arguments):
        """For training, autograd differentiates the stand-in in place of the operator."""
        return attention(*arguments[:-1]) if arguments[-2] else _ops.attention(*arguments)

    def run(operation, arguments, precision):
        calls[operation] += 1
        if also_launch and operation not in _operators.PLAIN:
            return launch(operation, arguments, precision)
        plain = _operators.PLAIN[operation]
        result = plain(**{name: value for name, value in arguments.items() if name != "out"})
        if also_launch:
            launch(operation, arguments, precision)
        out = arguments.get("out")
        return [out.copy_(result) if isinstance(out, Tensor) else result.contiguous()]

    monkeypatch.setattr(_attention, "on_gpu", lambda tensor: True)
    monkeypatch.setattr(_attention, "try_eager", lambda *_: None)
    monkeypatch.setattr(_attention, "_ops", SimpleNamespace(attention=operator))
    monkeypatch.setattr(_kernels, "forward", attention)
    monkeypatch.setattr(_operators, "run", run)
    monkeypatch.setattr(_pair_plain, "_attention", SimpleNamespace(dispatch=plain_attention))
    if not also_launch:
        plain_diffusion.stand_in(monkeypatch)
    return calls
