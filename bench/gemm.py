"""Times `gemm` beside PyTorch's BLAS at diffusion's shapes, in one run.

Both read the same tensors, and are timed as graphs, since a small product takes the GPU less than
the host. At full precision the weights are packed beforehand, and errors are against float64.
"""

import argparse
import functools
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

import timing
from attnjit._library import Precision
from attnjit.torch import ops

ROWS = "384,768,1280,1920,3685,6500"
SHAPES = "768x768,1536x768,3072x768,768x1536,768x3072,3072x3072"
_CALLS_IN_GRAPH = 10


def microseconds(run: Callable[[], object], seconds: float) -> float:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS_IN_GRAPH):
            run()
    return 1e3 * timing.measure(graph.replay, seconds).ms / _CALLS_IN_GRAPH


def error(found: Tensor, a: Tensor, b: Tensor) -> float:
    expected = a.double() @ b.double()
    return float((found.double() - expected).norm() / expected.norm())


def operand(rows: int, columns: int, transposed: bool, dtype: torch.dtype) -> Tensor:
    shape = (columns, rows) if transposed else (rows, columns)
    matrix = torch.randn(shape, device="cuda").to(dtype)
    return matrix.T if transposed else matrix


def compare(kind: str, m: int, n: int, k: int, options: argparse.Namespace) -> float:
    """Prints one line, and gives the BLAS's time over ours."""
    dtype = torch.bfloat16 if kind == "bf16" else torch.float32
    a = operand(m, k, options.layout[0] == "t", dtype)
    b = operand(k, n, options.layout[1] == "t", dtype)
    ours, theirs = (torch.empty(m, n, device="cuda", dtype=dtype) for _ in range(2))
    if kind == "bf16":
        run = functools.partial(ops.gemm, a=a, b=b, out=ours)
    else:
        precision: Precision = "tf32" if kind == "tf32" else "full"
        packed = ops.pack_gemm(b=b, precision=precision)
        run = functools.partial(ops.gemm, a=a, packed=packed, n=n, out=ours, precision=precision)
    torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    own_time = microseconds(run, options.seconds)
    blas_time = microseconds(lambda: torch.mm(a, b, out=theirs), options.seconds)
    print(
        f"{kind} {m:5} {n:5} {k:5} {own_time:8.1f} {blas_time:8.1f} {blas_time / own_time:6.2f}"
        f" {2e-6 * m * n * k / own_time:8.0f} {error(ours, a, b):8.1e} {error(theirs, a, b):8.1e}"
    )
    return blas_time / own_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", default="bf16,tf32,full")
    parser.add_argument("--rows", default=ROWS)
    parser.add_argument("--shapes", default=SHAPES, help="columns x depth")
    parser.add_argument("--layout", default="nt", choices=["nt", "nn", "tn", "tt"])
    parser.add_argument("--seconds", type=float, default=0.02, help="for each measurement")
    options = parser.parse_args()

    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, options.layout)
    print("kind     m     n     k  ours us  BLAS us  speed  TFLOP/s    error   BLAS's")
    shapes = [[int(size) for size in shape.split("x")] for shape in options.shapes.split(",")]
    for kind in options.kinds.split(","):
        speeds = [
            compare(kind, int(m), n, k, options) for n, k in shapes for m in options.rows.split(",")
        ]
        mean = statistics.geometric_mean(speeds)
        print(f"{kind}: from {min(speeds):.2f} to {max(speeds):.2f}, geometric mean {mean:.2f}")


if __name__ == "__main__":
    main()
