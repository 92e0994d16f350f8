"""Every operation: its kernels on the simulator beside plain JAX, and what it refuses."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import attnjit
from attnjit._schemas import SCHEMAS
from attnjit.jax import _calls, _plain, ops
from operation_cases import CASES, arguments_of, error, operation_of

TF32_BOUND = 2e-3


def plain(function):
    with _calls.changed_defaults(plain=True), jax.default_matmul_precision("highest"):
        return jax.jit(lambda: function())()


@pytest.mark.parametrize("case", CASES)
def test_kernels_and_plain_jax_agree(simulated_gpu, case):
    call = functools.partial(getattr(ops, operation_of(case)), **arguments_of(case))
    assert error(jax.jit(call)(), plain(call)) < TF32_BOUND
    assert simulated_gpu.kernels()


def test_every_operation_has_a_plain_form_and_a_case():
    others = {"attention", "atom_conditioning", "channel_affine"}
    computing = {name for name in SCHEMAS if not name.startswith("pack_")} - others
    assert computing == set(_plain.BY_OPERATION) == set(map(operation_of, CASES))
    assert set(ops.__all__) == set(SCHEMAS)


@pytest.mark.parametrize("size", [1e-5, 1e5])
def test_a_relu_is_as_sharp_at_any_size_of_the_weights(simulated_gpu, size):
    arguments = arguments_of("transition, ReLU") | {"out_offset": None}
    for name in ("a_weight", "a_offset"):
        arguments[name] *= np.float32(size)
    call = functools.partial(ops.transition, **arguments)
    assert error(jax.jit(call)(), plain(call)) < TF32_BOUND
    assert "apply" in simulated_gpu.kernels()[-1]  # the fused kernel, and no composed layer


def with_packed_inputs(arguments):
    z = np.random.default_rng(1).standard_normal((1, 7, 7, 32), np.float32)
    weights = {n: a for n, a in arguments.items() if n.endswith(("_weight", "_bias"))}
    others = {n: a for n, a in arguments.items() if n not in weights and n != "bias"}
    of_bias = {"z": z, "weight": z[0, :2, :2] / 4}
    packed = ops.pack_diffusion_transformer(**weights, heads=2)
    biases = ops.pair_bias(**of_bias, packed_bias=True)
    return (
        ops.diffusion_transformer(**others, hidden=64, packed=packed, packed_bias=biases),
        ops.diffusion_transformer(**others, **weights, bias=ops.pair_bias(**of_bias)[:, :, None]),
    )


def test_packed_inputs_work_with_and_without_a_gpu(simulated_gpu):
    arguments = arguments_of("diffusion_transformer")
    packed, unpacked = plain(lambda: with_packed_inputs(arguments))
    assert error(packed, unpacked) < 1e-6
    assert error(jax.jit(lambda: with_packed_inputs(arguments)[0])(), unpacked) < TF32_BOUND


@pytest.mark.parametrize(
    ("case", "mapped", "calls"),
    [
        ("diffusion_transformer", ("x",), 1),  # as more samples
        ("diffusion_transformer", ("conditioning",), 1),  # each with its own noise level
        ("pair_bias", ("z",), 1),  # as a larger batch, which is not the result's first dimension
        ("token_spread", ("tokens_of_atoms",), 1),  # with copies of the other inputs
        ("transition", ("mask",), 1),
        ("transition", ("x", "out_weight"), 2),
    ],
)
def test_vmap_makes_one_call_where_the_schema_allows(simulated_gpu, case, mapped, calls):
    arguments, other = arguments_of(case), arguments_of(case, seed=1)
    other["tokens_of_atoms"] = np.array([[3, 3, 1, 0, 2]], np.int32)
    pairs = {name: np.stack([arguments[name], other[name]], 1) for name in mapped}

    def call():
        operation = getattr(ops, case)
        return jax.vmap(lambda example: operation(**arguments | example), 1)(pairs)

    before = attnjit.counters().calls
    assert error(jax.jit(call)(), plain(call)) < TF32_BOUND
    assert attnjit.counters().calls - before == calls


def test_a_layer_has_the_gradient_of_plain_jax_with_attention_on_the_kernels(simulated_gpu):
    arguments = arguments_of("triangle_attention, offsets", tokens=5)
    varied = {name: arguments.pop(name) for name in ("x", "bias_weight", "gate_offset")}

    def gradients():
        return jax.grad(lambda own: jnp.sin(ops.triangle_attention(**arguments, **own)).sum())(
            varied
        )

    found, expected = jax.jit(gradients)(), plain(gradients)
    assert max(error(found[name], expected[name]) for name in varied) < 2 * TF32_BOUND
    assert any("backward" in kernel for kernel in simulated_gpu.kernels())


def test_precision_follows_jax(mock_gpu):
    def call_in_program():
        return jax.jit(lambda: ops.gemm(**arguments_of("gemm"))).lower().as_text()

    assert "precision=2" in call_in_program()
    with jax.default_matmul_precision("highest"):
        assert "precision=0" in call_in_program()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"weight": 1}, TypeError, "no argument named 'weight'"),
        ({"a_weight": None}, TypeError, "needs a_weight"),
        ({"x": [1.0]}, TypeError, "x is a list"),
        ({"eps": np.ones(1)}, TypeError, "eps is a ndarray"),
        ({"eps": 0}, ValueError, "eps is 0"),
        ({"out": np.ones(1)}, TypeError, "JAX allocates"),
        ({"precision": "fp8"}, ValueError, "'full', 'tf32' or 'bf16'"),
        ({"x": np.ones((2, 9, 48), np.float32)}, attnjit.Error, "48"),
        ({"x": np.ones((2, 9, 64), np.complex64)}, attnjit.Error, "complex64"),
        ({"a_offset": np.ones(1, np.float32)}, attnjit.Error, "a_offset"),
    ],
)
def test_a_bad_call_is_refused_as_it_is_traced(mock_gpu, change, kind, message):
    arguments = arguments_of("transition") | change
    with pytest.raises(kind, match=message):
        jax.eval_shape(lambda: ops.transition(**arguments))
    assert message in ops.transition.refusal(**arguments)
    assert ops.transition.refusal(**arguments_of("transition")) is None


def test_the_import_loads_no_other_framework_and_starts_no_backend():
    program = (
        "import sys, attnjit; attnjit.jax.attention; from jax._src import xla_bridge;"
        "print({'torch', 'haiku'} & set(sys.modules), xla_bridge.backends_are_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() False\n"
