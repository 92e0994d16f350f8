"""Times what a warm call from PyTorch costs the host, beside OpenFold3's Triton wrapper.

A host's speed drifts, so the functions take turns in one process and each round gives one ratio.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable

import torch

import attnjit
from attnjit.torch import attention, openfold3
from cases import Case, make_inputs

_BURST = 40  # calls; too few to fill the driver's queue
_PEER = "OpenFold3's TritonEvoformer"


def _functions(case: Case) -> dict[str, Callable[[], object]]:
    from openfold3.core.kernels.triton.evoformer import TritonEvoformer

    x = make_inputs(case, "cuda")
    if x.bias is None:
        raise SystemExit(f"{case} has no bias, and the peer needs one")
    arguments = (*(t.transpose(2, 3) for t in (x.q, x.k, x.v)), x.mask, x.bias)
    return {
        _PEER: lambda: TritonEvoformer(*arguments),
        "attnjit's TritonEvoformer": lambda: openfold3.TritonEvoformer(*arguments),
        "attnjit.torch.attention": lambda: attention(x.q, x.k, x.v, x.bias, x.mask),
        "q + q": lambda: x.q + x.q,
    }


def _microseconds(function: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(_BURST):
        function()
    return 1e6 * (time.perf_counter() - began) / _BURST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", type=Case.parse, default="triangle:128")
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    warnings.simplefilter("ignore")
    attnjit.configure(on_miss="block")

    functions = _functions(options.case)
    for function in functions.values():
        function()
    rounds = [
        {name: _microseconds(function) for name, function in functions.items()}
        for _ in range(options.rounds)
    ]
    print(f"{torch.cuda.get_device_name()}, {options.case}: median us, and quartiles of the ratio")
    for name in functions:
        ratios = statistics.quantiles((times[name] / times[_PEER] for times in rounds), n=4)
        median = statistics.median(times[name] for times in rounds)
        print(f"{name:28} {median:6.1f}  ", *(f"{ratio:.3f}" for ratio in ratios))


if __name__ == "__main__":
    main()
