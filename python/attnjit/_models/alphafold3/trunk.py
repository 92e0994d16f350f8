"""The trunk, the templates and the confidence head, which are all made of the same blocks."""

from typing import Any

from jax import Array

from attnjit._models.alphafold3 import devices, layers, probes
from attnjit._models.alphafold3.layers import Weights
from attnjit.jax._patching import Call, Keep, Override, Replacement

_MODULES = "alphafold3.model.network.modules"
_PAIR_LAYERS = "triangle attention", "trimul", "transition", "attention"


def _refuse(call: Call, *names: str) -> None:
    """These are the fork's arguments for other models and for design."""
    for name in names:
        if (value := call.options.get(name)) is not None and value is not False:
            raise Keep(f"it is called with {name}")


def _added(call: Call, layer: Any, **arguments: Any) -> Array:
    """The fork may ask a layer to add its update to a `residual`."""
    x, residual = call.options["act"], call.options.get("residual")
    out = layer(Weights(call.weights), x, residual=residual is x, **arguments)
    return out if residual is None or residual is x else residual + out


def _transition(call: Call) -> Array:
    return _added(call, layers.transition, mask=call.options.get("mask"))


def _trimul(call: Call) -> Array:
    equation = call.module.config.equation
    return _added(call, layers.trimul, mask=call.options["mask"], equation=equation)


def _triangle_attention(call: Call) -> Array:
    ending = call.module.transpose
    return _added(call, layers.triangle_attention, mask=call.options["pair_mask"], ending=ending)


def _outer_product_mean(call: Call) -> Array:
    msa, mask = call.options["act"], call.options["mask"]
    return layers.outer_product_mean(Weights(call.weights), msa, mask, residual=None)


def _pair_weighted_average(call: Call) -> Array:
    _refuse(call, "rows", "then")
    msa, mask, z = (call.options[name] for name in ("act", "mask", "pair_act"))
    return layers.pair_weighted_average(Weights(call.weights), msa, mask, z, residual=False)


def _pair_updates(w: Weights, config: Any, z: Array, mask: Array) -> Array:
    for name in ("triangle_multiplication_outgoing", "triangle_multiplication_incoming"):
        equation = getattr(config, name).equation
        z = layers.trimul(w.under(f"{name}/"), z, mask, equation, residual=True)
    for name, ending in (("pair_attention1", False), ("pair_attention2", True)):
        z = layers.triangle_attention(w.under(f"{name}/"), z, mask, ending, residual=True)
    return layers.transition(w.under("pair_transition/"), z, residual=True)


def _pair_block(call: Call) -> Any:
    _refuse(call, "use_dropout", "extra_pair_bias")
    w, options = Weights(call.weights), call.options
    z = _pair_updates(w, call.module.config, options["act"], options["pair_mask"])
    if not call.module.with_single:
        return z
    return z, layers.single_block(w, options["single_act"], options["seq_mask"], z)


def _msa_block(call: Call) -> dict[str, Array]:
    _refuse(call, "use_dropout")
    w, given, masks = Weights(call.weights), call.options["activations"], call.options["masks"]
    msa, mask = given["msa"], masks["msa"]
    z = layers.outer_product_mean(w.under("outer_product_mean/"), msa, mask, given["pair"])
    msa = layers.pair_weighted_average(w.under("msa_attention1/"), msa, mask, z, residual=True)
    msa = layers.transition(w.under("msa_transition/"), msa, residual=True)
    return {"msa": msa, "pair": _pair_updates(w, call.module.config, z, masks["pair"])}


def _layer(part: str, name: str, function: Any, **how: Any) -> Replacement:
    return Replacement(
        part,
        f"{_MODULES}:{name}.__call__",
        function,
        sources=(
            _MODULES,
            "alphafold3.model.network.diffusion_transformer",
            *probes.SHARED_SOURCES,
        ),
        plain=probes.without_flash_attention,
        **how,
    )


_ROWS = {"act": "n channels", "residual": "n channels", "mask": "n"}
_PAIRS = {"act": "n n channels", "residual": "n n channels"}
_PAIRS |= dict.fromkeys(("mask", "pair_mask", "keep_mask"), "n n")
_MSA = {"act": "rows n channels", "mask": "rows n"}

REPLACEMENTS = (
    Override(f"{_MODULES}:PairFormerIteration.__call__", probes.with_any_key, part="pair block"),
    Override(f"{_MODULES}:EvoformerIteration.__call__", probes.with_any_key, part="MSA block"),
    _layer("transition", "TransitionBlock", _transition, shapes=_ROWS),
    _layer("trimul", "TriangleMultiplication", _trimul, shapes=_PAIRS),
    _layer(
        "triangle attention",
        "GridSelfAttention",
        _triangle_attention,
        shapes=_PAIRS,
        compared=probes.real_pairs,
        contains=("attention",),
    ),
    _layer("outer product mean", "OuterProductMean", _outer_product_mean, shapes=_MSA),
    _layer(
        "pair-weighted averaging",
        "MSAAttention",
        _pair_weighted_average,
        shapes=_MSA | {"pair_act": "n n channels", "pair_mask": "n n"},
    ),
    _layer(
        "pair block",
        "PairFormerIteration",
        _pair_block,
        shapes=_PAIRS | {"single_act": "n channels", "seq_mask": "n"},
        compared=probes.real_pairs,
        contains=(*_PAIR_LAYERS, "single block", "pair bias"),
    ),
    _layer(
        "MSA block",
        "EvoformerIteration",
        _msa_block,
        probe=probes.msa_block,
        compared=probes.real_pairs,
        contains=(*_PAIR_LAYERS, "pair block", "outer product mean", "pair-weighted averaging"),
    ),
    *devices.OVERRIDES,
)
