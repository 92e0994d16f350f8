"""The primitive that stands for any call in a traced program, and how it is run and lowered."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir, xla

from attnjit import _ledger
from attnjit._library import Error
from attnjit.jax import _gpus, _kernels, _offsets, _without_kernels
from attnjit.jax._calls import Array, Arrays, Call

call_p = Primitive("attnjit")
call_p.multiple_results = True


def _on_kernels(*operands: Array, call: Call, results: object = None) -> list[Array]:
    given = call.named(operands)
    if not _offsets.applies(call, given):
        return _kernels.run(call, operands)
    call, given, rest = _offsets.without_offsets(call, given)
    (out,) = _kernels.run(call, list(given.values()))
    return [out if rest is None else (out + rest).astype(out.dtype)]


def on_plain_jax(call: Call, given: Arrays, **options: Any) -> list[Array]:
    computed = _without_kernels.compute(call, given, **options)
    if any(isinstance(result, _without_kernels.Unpacked) for result in computed):
        reason = f"{call.operation} was traced for a GPU, so it needs one and has no gradient"
        raise Error(reason, "unsupported")
    return computed


def _elsewhere(*operands: Array, call: Call, results: object) -> list[Array]:
    return on_plain_jax(call, call.named(operands))


def results_of(call: Call, operands: Sequence[Array]) -> tuple[_kernels.Shape, ...]:
    """Raises attnjit.Error unless the call is ready to run on every GPU."""
    shapes = _kernels.shapes_of(operands)
    if not _offsets.may_apply(call):
        return _kernels.plan(call, shapes).results
    if reason := _kernels.refusal(call, shapes):
        raise Error(reason, "unsupported")
    return _kernels.shapes_of(jax.eval_shape(functools.partial(_on_kernels, call=call), *shapes))


def _varying_axes(array: Array) -> frozenset[Any]:
    """Those of a `shard_map`, which JAX has moved from `vma` to `mat`."""
    kind = jax.typeof(array)
    return kind.mat.varying if hasattr(kind, "mat") else getattr(kind, "vma", frozenset())


def _varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """So results vary over a mesh as any input does, and a shared input's gradient is summed."""
    axes = frozenset().union(*map(_varying_axes, arrays))

    def vary(array: Array) -> Array:
        if not (missing := tuple(axes - _varying_axes(array))):
            return array
        if hasattr(jax.lax, "pcast"):
            return jax.lax.pcast(array, missing, to="varying")
        return jax.lax.pvary(array, missing)

    return list(map(vary, arrays))


def _whole(sharding: Any) -> Any:
    return jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())


def _gathered(array: Array) -> Array:
    """XLA would do this itself, but with explicit axes a gradient's type must say so too."""
    sharding = jax.typeof(array).sharding
    return jax.sharding.reshard(array, _whole(sharding)) if any(sharding.spec) else array


def bind(call: Call, given: Arrays) -> list[Array]:
    operands = _varying_alike([_gathered(given[name]) for name in call.inputs])
    return call_p.bind(*operands, call=call, results=results_of(call, operands))


def is_ready(call: Call, given: Arrays) -> bool:
    """For a call that a transformation has made, when the model's own code is out of reach.

    A user's own call raises in place of False.
    """
    try:
        results_of(call, [given[name] for name in call.inputs])
    except Error as error:
        if call.part is None or _gpus.is_device_error(error):
            raise
        message = f"attnjit falls back to plain JAX for {call.part}: {error.reason}"
        _ledger.warn_once(error.status, message)
        _ledger.keep(call.part, error.reason)
        return False
    return True


def _abstract_eval(*operands: Any, call: Call, results: tuple[_kernels.Shape, ...]) -> list[Any]:
    first = operands[0]
    whole = _whole(first.sharding)
    return [first.update(r.shape, r.dtype, weak_type=False, sharding=whole) for r in results]


def lower_to_kernels(backend: str) -> None:
    mlir.register_lowering(call_p, mlir.lower_fun(_on_kernels), platform=backend)


call_p.def_impl(functools.partial(xla.apply_primitive, call_p))
call_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(call_p, mlir.lower_fun(_elsewhere))
for _platform in _gpus.PLATFORMS:
    lower_to_kernels(_platform.backend)
