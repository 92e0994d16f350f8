"""The attention calls that the benchmarks time, with the strides that the models give them."""

import dataclasses
from pathlib import Path

import torch
import yaml  # type: ignore[import-untyped]
from torch import Tensor

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "tf32": torch.float32,  # with leave to round the products' operands to 10 bits of mantissa
}
# The words that set each field of a case. A case takes one of each group at most.
WORDS = {
    "dtype": tuple(DTYPES),
    "mask": (  # without one of these, the last 20 keys are masked
        "random-mask",  # 30% of the keys are masked
        "padded",  # the last 20% of the tokens are masked, as keys and as rows
        "unpadded",  # the mask keeps every key
        "no-mask",  # attnjit is passed none
    ),
    "scores": (
        "large-logits",  # each query's largest score is about 200
        "offset",  # 100 is added to the bias
        "shifted",  # each query's bias is shifted by up to 800, up or down
        "wide",  # the bias is multiplied by 30
    ),
    "passes": ("backward",),  # the forward and the backward pass together
    "pace": ("sustained",),  # no pause between calls
    "peers": ("alone", "rivals"),  # attnjit alone, or with the fastest peers only
}
CALLS = {  # those that every peer can take: as many queries as keys
    call["bench"]["name"]: {"samples": 1, "rows": 1, "keys": "tokens"} | call | call["bench"]
    for folder in ("tools/presets/data", "python/attnjit/_models/*/presets")
    for path in Path(__file__).parents[1].glob(f"{folder}/*.yaml")
    for call in yaml.safe_load(path.read_bytes())["calls"]
    if "bench" in call and "operation" not in call and call.get("queries") == call.get("keys")
}


@dataclasses.dataclass(frozen=True)
class Shape:
    batch: int
    rows: int
    heads: int
    length: int
    dim: int
    has_bias: bool


@dataclasses.dataclass(frozen=True)
class Case:
    """Written as words joined by colons, such as `triangle:737:fp32:random-mask:large-logits`."""

    call: str
    tokens: int
    dtype: str = "bf16"
    mask: str = ""
    scores: str = ""
    passes: str = ""
    pace: str = ""
    peers: str = ""

    @staticmethod
    def parse(text: str) -> "Case":
        call, tokens, *words = text.split(":")
        fields = {field: word for word in words for field in WORDS if word in WORDS[field]}
        if call not in CALLS or len(fields) < len(words) or int(tokens) < 1:
            raise ValueError(f"{text} is not a case")
        return Case(call, int(tokens), **fields)

    def __str__(self) -> str:
        words = [self.dtype, self.mask, self.scores, self.passes, self.pace]
        return ":".join([self.call, str(self.tokens), *filter(None, words)])

    @property
    def backward(self) -> bool:
        return bool(self.passes)

    @property
    def is_half(self) -> bool:
        return DTYPES[self.dtype].itemsize == 2

    @property
    def shape(self) -> Shape:
        call, counts = CALLS[self.call], {"tokens": self.tokens, "tokens/4": -(-self.tokens // 4)}
        sizes = (call[name] for name in ("samples", "rows", "heads", "keys", "head_dim"))
        batch, rows, heads, length, dim = (int(counts.get(size, size)) for size in sizes)
        return Shape(batch, rows, heads, length, dim, call.get("bias") != "none")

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
    mask: Tensor  # additive, [B, R, 1, 1, N]; rows are alike, as some peers require, or all masked
    case: Case


def _masked(case: Case, generator: torch.Generator) -> Tensor:
    """Which keys are masked, as [R or 1, N]."""
    shape, device = case.shape, generator.device
    keys = torch.arange(shape.length, device=device)[None]
    if case.mask == "random-mask":
        return torch.rand(keys.shape, generator=generator, device=device) < 0.3
    if case.mask == "padded":
        real = case.tokens - case.tokens // 5
        rows = torch.arange(shape.rows, device=device)[:, None]
        by_key, by_row = (CALLS[case.call][name] == "tokens" for name in ("keys", "rows"))
        return (keys >= real) & by_key | (rows >= real) & by_row
    return keys >= (shape.length if case.mask else max(1, shape.length - 20))


def make_inputs(case: Case, device: str) -> Inputs:
    """The same random inputs in every process."""
    generator = torch.Generator(device).manual_seed(0)
    dtype, shape = DTYPES[case.dtype], case.shape

    def normal(*sizes: int) -> Tensor:
        return torch.randn(sizes, generator=generator, device=device, dtype=dtype)

    b, r, h, n, d = shape.batch, shape.rows, shape.heads, shape.length, shape.dim
    q, k, v = (normal(b, r, n, h, d).transpose(2, 3) for _ in range(3))
    bias = normal(b, 1, n, n, h).permute(0, 1, 4, 2, 3) if shape.has_bias else None
    mask = torch.zeros(b, r, 1, 1, n, device=device, dtype=dtype)
    mask.masked_fill_(
        _masked(case, generator)[:, None, None], -1e4 if case.dtype == "fp16" else -1e9
    )

    if case.scores == "large-logits":
        q *= 64
    elif bias is None:
        if case.scores:
            raise ValueError(f"{case.call} has no bias to make {case.scores}")
    elif case.scores == "offset":
        bias += 100
    elif case.scores == "shifted":
        bias += 1600 * torch.rand(b, 1, h, n, 1, generator=generator, device=device) - 800
    elif case.scores == "wide":
        bias *= 30
    return Inputs(q, k, v, bias, mask, case)
