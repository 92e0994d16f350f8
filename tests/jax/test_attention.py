"""attnjit.jax.attention beside NumPy, and under JAX's transformations."""

import ast
import functools
import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, PartitionSpec

import attnjit
from attnjit.jax import _attention, _calls, _plain, attention
from operation_cases import error

SHAPES = {"q": (2, 2, 5, 8), "k": (2, 2, 7, 8), "v": (2, 2, 7, 8), "bias": (2, 5, 7)}
SHAPES["gate"] = SHAPES["q"]
MASK = np.array([[1, 1, 0, 1, 1, 0, 0], [0, 1, 1, 1, 0, 1, 0]], bool)[:, None, None]
BOUND = 2e-5


def inputs(**shapes):
    random = np.random.default_rng(0)
    return {n: random.standard_normal(shape, np.float32) for n, shape in (SHAPES | shapes).items()}


def reference(q, k, v, bias, gate, mask=MASK, scale=8**-0.5, xp=jnp):
    scores = scale * q @ k.swapaxes(-1, -2) + bias
    weights = xp.exp(scores) * mask if mask.dtype == bool else xp.exp(scores + mask)
    total = weights.sum(-1, keepdims=True)
    return weights / total @ v / (1 + xp.exp(-gate)), xp.log(total[..., 0])


def ours(mask=MASK, **given):
    return attention(**given, mask=mask)


def theirs(**given):
    return reference(**given)[0]


def assert_same(transform, given):
    found, expected = (jax.jit(transform(function))(given) for function in (ours, theirs))
    assert max(jax.tree.leaves(jax.tree.map(error, found, expected))) < BOUND


def gradient(function):
    return jax.grad(lambda given: jnp.sin(function(**given)).sum())


def test_it_has_the_arguments_of_the_pytorch_function():
    source = (Path(attnjit.__file__).parent / "torch/_attention.py").read_text()
    theirs = [n for n in ast.parse(source).body if getattr(n, "name", "") == "attention"][-1].args
    own = ast.parse(inspect.getsource(attention)).body[0].args
    for arguments in (theirs, own):
        for argument in arguments.args + arguments.kwonlyargs:
            argument.annotation = None
    assert ast.unparse(own) == ast.unparse(theirs)


@pytest.mark.parametrize("scale", [0.3, 0])
@pytest.mark.parametrize("gpu", [None, "simulated_gpu"])
def test_an_eager_call_matches_float64(request, gpu, scale):
    platform, given = gpu and request.getfixturevalue(gpu), inputs(k=(2, 7, 8), v=(2, 7, 8))
    found = attention(**given, mask=MASK, scale=scale, return_lse=True)
    wide = {name: array.astype(np.float64) for name, array in given.items()}
    assert max(map(error, found, reference(**wide, scale=scale, xp=np))) < BOUND
    assert not platform or platform.kernels()


def test_plain_jax_treats_empty_rows_as_the_kernels_do():
    q, k, v, bias, _ = inputs().values()
    mean = np.broadcast_to(v.mean(-2, keepdims=True), q.shape)
    assert error(attention(q, k, v, bias, np.zeros(7, bool)), mean) < BOUND
    assert not attention(q, k, v, np.full(7, -np.inf, np.float32)).any()
    assert not attention(q, k[:, :, :0], v[:, :, :0]).any()


def test_plain_jax_takes_a_large_call_in_pieces(monkeypatch):
    monkeypatch.setattr(_plain, "_MOST_SCORES", 60)
    assert "scan" in str(jax.make_jaxpr(ours)(**inputs()))
    assert_same(gradient, inputs())


@pytest.mark.parametrize("bias", [(2, 5, 7), (7,)])
def test_grad_runs_the_backward_kernels(simulated_gpu, bias):
    assert_same(gradient, inputs(bias=bias))
    assert any("backward" in kernel for kernel in simulated_gpu.kernels())


def test_an_additive_mask_has_a_gradient(simulated_gpu):
    given = inputs()
    mask = np.where(MASK, np.float32(0.5), -np.inf).astype(np.float32)
    assert_same(lambda f: jax.grad(lambda mask: jnp.sin(f(**given, mask=mask)).sum()), mask)


def in_scan_and_remat(function):
    def stack(q, **others):
        layer = jax.checkpoint(lambda q, _: (function(q=q, **others), None))
        return jax.lax.scan(layer, q, length=2)[0]

    return gradient(stack)


def for_each_example(function):
    """The shared bias has a gradient for each of them."""
    return lambda given: jax.vmap(lambda q: gradient(function)(given | {"q": q}))(
        jnp.stack([given["q"], given["gate"]])
    )


def forward_mode(function):
    def tangent(given, direction):
        return jax.jvp(lambda q: function(**given | {"q": q}), (given["q"],), (direction,))

    return lambda given: jax.vmap(tangent, (None, 0))(given, given["gate"][None])


def second_derivative(function):
    return lambda given: jax.jvp(gradient(function), (given,), (given,))


@pytest.mark.parametrize(
    "transform", [in_scan_and_remat, for_each_example, forward_mode, second_derivative]
)
def test_transformations_compose(simulated_gpu, transform):
    assert_same(transform, inputs())
    assert simulated_gpu.kernels()


def test_vmap_of_grad_is_one_call_each_way(mock_gpu):
    program = str(jax.make_jaxpr(for_each_example(ours))(inputs()))
    assert program.count("attnjit[") == 2 and "scan" not in program


def test_shard_map_runs_each_shard_on_its_own_device_and_stream(simulated_gpu, monkeypatch):
    simulated_gpu.stand_in(monkeypatch, devices=2)
    rows, mesh = PartitionSpec("rows"), Mesh(jax.devices(), ("rows",))
    specs = dict.fromkeys((*SHAPES, "mask"), rows) | {"bias": PartitionSpec()}

    def sharded(function):
        mapped = jax.shard_map(
            lambda x: function(**x), mesh=mesh, in_specs=(specs,), out_specs=rows
        )
        return gradient(lambda **given: mapped(given | {"mask": MASK}))

    assert_same(sharded, inputs())
    places = {(x.device, x.stream - simulated_gpu.streams) for x in simulated_gpu.launches}
    assert places == {(0, 0), (1, 1)}


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_inputs_are_gathered(simulated_gpu, monkeypatch, kind):
    simulated_gpu.stand_in(monkeypatch, devices=2)
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), axis_types=(kind,))):
        rows = {name: PartitionSpec(None if name == "bias" else "rows") for name in SHAPES}
        found = jax.jit(gradient(ours))(jax.device_put(inputs(), rows))
    assert max(jax.tree.map(error, found, jax.jit(gradient(theirs))(inputs())).values()) < BOUND


@pytest.mark.parametrize("axis", [0, 1])
def test_either_axis_of_a_grid_needs_no_copy(simulated_gpu, axis):
    grid = {name: inputs(q=(5, 7, 2, 8))["q"] * size for name, size in dict(q=1, k=-1, v=2).items()}

    def along(grid):
        return _attention.attention_along(axis, "full", **grid)

    views = (np.moveaxis(x, axis, 2).astype(np.float64) for x in grid.values())
    expected, _ = reference(*views, 0, np.inf, np.array(True), xp=np)
    compiled = jax.jit(along).lower(grid).compile()
    assert error(compiled(grid), np.moveaxis(expected, 2, axis)) < BOUND
    assert not {"transpose", "copy", "fusion"} & {
        word.partition("(")[0] for word in compiled.as_text().split()
    }


def test_the_gradient_along_columns_is_that_of_plain_jax(simulated_gpu):
    grid = inputs(**dict.fromkeys(("q", "k", "v", "gate"), (5, 7, 2, 8)), bias=(2, 5, 5))

    def gradients(**defaults):
        with _calls.changed_defaults(**defaults):
            return jax.jit(gradient(functools.partial(_attention.attention_along, 0, "full")))(grid)

    assert max(jax.tree.map(error, gradients(), gradients(plain=True)).values()) < BOUND


def test_a_program_for_another_backend_gets_plain_jax(mock_gpu):
    traced = jax.jit(lambda given: ours(**given)).trace(inputs())
    for backend, has_call in {"rocm": True, "cuda": True, "tpu": False}.items():
        assert ("@attnjit(" in traced.lower(lowering_platforms=(backend,)).as_text()) == has_call
    with _calls.changed_defaults(plain=True):
        assert "attnjit" not in str(jax.make_jaxpr(lambda: ours(**inputs()))())
