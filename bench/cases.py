"""The attention calls that the benchmarks time, with the strides that the models give them."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
FLAGS = ("random-mask", "large-logits", "alone")


@dataclasses.dataclass(frozen=True)
class Shape:
    batch: int
    rows: int
    heads: int
    length: int
    dim: int
    has_bias: bool = True


SHAPES: dict[str, Callable[[int], Shape]] = {
    "triangle": lambda n: Shape(1, n, 4, n, 32),
    "template": lambda n: Shape(4, n, 4, n, 16),
    "diffusion": lambda n: Shape(1, 5, 16, n, 48),
    "single": lambda n: Shape(1, 1, 16, n, 24),
    "msa-row": lambda n: Shape(1, 512, 8, n, 32),
    "msa-column": lambda n: Shape(1, n, 8, 512, 32, has_bias=False),
    "extra-msa": lambda n: Shape(1, 1024, 8, n, 8),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """Written as words joined by colons, such as `triangle:737:fp32:random-mask:large-logits`."""

    call: str
    tokens: int
    dtype: str = "bf16"
    random_mask: bool = False  # 30% of the keys are masked, instead of the last 20
    large_logits: bool = False  # each query's largest score is about 200
    alone: bool = False  # only attnjit runs it

    @staticmethod
    def parse(text: str) -> "Case":
        call, tokens, *words = text.split(":")
        if call not in SHAPES or not set(words) <= {*DTYPES, *FLAGS}:
            raise ValueError(f"{text} is not a case")
        dtype = next((word for word in words if word in DTYPES), "bf16")
        return Case(call, int(tokens), dtype, *(flag in words for flag in FLAGS))

    def __str__(self) -> str:
        words = [self.call, str(self.tokens), self.dtype]
        words += ["random-mask"] * self.random_mask + ["large-logits"] * self.large_logits
        return ":".join(words)

    @property
    def shape(self) -> Shape:
        return SHAPES[self.call](self.tokens)

    @property
    def forward_flops(self) -> int:
        s = self.shape
        return 4 * s.batch * s.rows * s.heads * s.length**2 * s.dim


@dataclasses.dataclass
class Inputs:
    q: Tensor  # q, k and v are [B, R, H, N, D] views of [B, R, N, H, D] memory
    k: Tensor
    v: Tensor
    bias: Tensor | None  # a [B, 1, H, N, N] view of [B, N, N, H] memory
    mask: Tensor  # additive, [B, R, 1, 1, N]; all rows are alike, as some peers require


def make_inputs(case: Case, shape: Shape, device: str) -> Inputs:
    """The same random inputs in every process."""
    generator = torch.Generator(device).manual_seed(0)
    dtype = DTYPES[case.dtype]

    def normal(*sizes: int) -> Tensor:
        return torch.randn(sizes, generator=generator, device=device, dtype=dtype)

    b, r, h, n, d = shape.batch, shape.rows, shape.heads, shape.length, shape.dim
    q, k, v = (normal(b, r, n, h, d).transpose(2, 3) for _ in range(3))
    if case.large_logits:
        q *= 64
    bias = normal(b, 1, n, n, h).permute(0, 1, 4, 2, 3) if shape.has_bias else None
    if case.random_mask:
        masked = torch.rand(n, generator=generator, device=device) < 0.3
    else:
        masked = torch.arange(n, device=device) >= max(1, n - 20)
    mask = torch.zeros(b, r, 1, 1, n, device=device, dtype=dtype)
    return Inputs(q, k, v, bias, mask.masked_fill(masked, -1e4 if case.dtype == "fp16" else -1e9))


def relative_errors(inputs: Inputs, results: list[Tensor], grad_out: Tensor | None) -> list[float]:
    """Relative L2 errors against float64 on three rows: of out, then of any of dq, dk and dv."""
    last = inputs.q.shape[1] - 1
    rows = sorted({0, last // 2, last})

    def sample(tensor: Tensor) -> Tensor:
        return tensor.detach()[-1, rows].double()

    q, k, v = (sample(t).requires_grad_() for t in (inputs.q, inputs.k, inputs.v))
    scores = q @ k.mT * q.shape[-1] ** -0.5 + sample(inputs.mask)
    if inputs.bias is not None:
        scores = scores + inputs.bias.detach()[-1].double()
    expected = [scores.softmax(-1) @ v]
    if grad_out is not None:
        expected += torch.autograd.grad(expected[0], (q, k, v), sample(grad_out))
    return [
        ((sample(result) - exact).norm() / exact.norm()).item()
        for result, exact in zip(results, expected, strict=False)
    ]
