"""Small, padded and asymmetric arguments for each operation, drawn from its schema."""

import math

import numpy as np

from attnjit._schemas import SCHEMAS

PAIR = {"...": (), "tokens": 9, "channels": 64}
STACK = {"...": (2,), "batch": 1, "samples": 2, "conditioning_channels": 64, "hidden": 64}
MSA = {"batch": 1, "rows": 3, "tokens": 7, "channels": 32}

# Each has an operation, the sizes, the scalars, and the optional inputs that it leaves out.
CASES = {
    "transition": (PAIR | {"...": (2, 9), "hidden": 64}, {"residual": True}, "a_offset out_offset"),
    "transition, ReLU": (PAIR | {"...": (2, 9), "hidden": 64}, {"relu": True}, "b_weight"),
    "trimul, offsets": (PAIR | {"hidden": 64}, {"incoming": True}, "product"),
    "triangle_attention, offsets": (
        PAIR | {"heads": 2, "head_dim": 32},
        {"ending": True, "transpose_bias": True},
        "",
    ),
    "pair_bias": ({"batch": 1, "tokens": 7, "channels": 32, "blocks": 2, "heads": 3}, {}, ""),
    "outer_product_mean": (MSA | {"hidden": 32, "out_channels": 32}, {"count_eps": 1e-3}, ""),
    "pair_weighted_average": (MSA | {"heads": 4, "head_dim": 8, "z_channels": 32}, {}, ""),
    "single_block": (
        MSA | {"heads": 2, "hidden": 64, "z_channels": 32},
        {"masks_transition": True},
        "",
    ),
    "gemm": ({"...": (), "m": 5, "k": 32, "n": 24}, {"norm": True}, "bias"),
    "diffusion_transformer": (
        STACK | {"tokens": 7, "channels": 32, "noise_levels": 1, "heads": 2},
        {"heads": 2},
        "second_up_weight",
    ),
    "atom_transformer": (
        STACK | {"atoms": 40, "channels": 64, "windows": 2, "heads": 2},
        {"heads": 2, "key_norm": 1, "second_up": True},
        "modulation",
    ),
    "token_mean": (MSA | {"samples": 2, "atoms": 20, "tokens": 4, "tokens_and_end": 5}, {}, ""),
    "token_spread": (MSA | {"samples": 2, "atoms": 5}, {}, ""),
}
INDICES = {
    "first_keys": [[-48, -16]],
    "first_atoms": [[0, 3, 3, 11, 18]],
    "tokens_of_atoms": [[-1, 0, 6, 2, 7]],
}


def operation_of(case):
    return case.partition(",")[0]


def arguments_of(case, seed=0, **changed_sizes):
    sizes, scalars, left_out = CASES[case]
    sizes, random = sizes | changed_sizes, np.random.default_rng(seed)
    arguments = dict(scalars)
    for spec in SCHEMAS[operation_of(case)].tensors:
        if spec.is_written or spec.name in left_out.split() or spec.name.startswith("packed"):
            continue
        extents = (math.prod(int(sizes.get(w, w)) for w in term.split("*")) for term in spec.terms)
        shape = (*(sizes["..."] if spec.has_batch else ()), *extents)
        values = random.standard_normal(shape).astype(np.float32)
        if spec.name in INDICES:
            values = np.array(INDICES[spec.name], np.int32)
        elif spec.dtype == "mask":
            values = values > -0.7
        elif spec.name.endswith("norm_weight"):
            values = 1 + values / 4
        elif spec.name.endswith("weight") or spec.name in ("b", "b_gate"):
            values /= np.float32(math.sqrt(shape[-1]))
        arguments[spec.name] = values
    return arguments


def error(found, expected):
    found, expected = (np.asarray(x, np.float64) for x in (found, expected))
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
