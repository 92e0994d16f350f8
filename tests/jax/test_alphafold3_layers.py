"""Each of AlphaFold3's layers beside the model's own code."""

import alphafold3_model as af3  # gives AlphaFold3 the dictionary that its imports read

# isort: split
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from alphafold3.model.atom_layout import atom_layout
from alphafold3.model.components import utils
from alphafold3.model.network import diffusion_transformer, modules

from alphafold3_model import apply, error, network, patched, widened
from attnjit._models.alphafold3 import denoiser, probes, stacks
from attnjit._models.alphafold3.hoisting import hoisted
from attnjit.jax._patching import recognition

TOKENS, REAL = 12, 9
IS_REAL = np.arange(TOKENS) < REAL


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.fixture
def unchecked(monkeypatch):
    """These tests make the comparison themselves."""
    monkeypatch.setattr(recognition, "check", lambda *_: None)


def both(function, *arrays, **options):
    """The patched result, and the model's own."""
    weights = network.random_weights(function, *arrays)
    with patched(**options):
        found = apply(function, weights, *arrays)
    return found, apply(function, weights, *arrays)


def template_block(z, mask):
    config = network.configuration().evoformer.template.template_stack
    with utils.bfloat16_context():
        return modules.PairFormerIteration(config, af3.global_config(), name="block")(z, mask)


def test_a_padded_block_on_the_kernels_is_as_accurate_as_the_models_own(
    simulated_gpu, unchecked, ledger
):
    arrays = normal(TOKENS, TOKENS, 64), np.outer(IS_REAL, IS_REAL)
    arrays = [array.astype(jnp.bfloat16) for array in arrays]
    weights = network.random_weights(template_block, *arrays)
    exact = apply(template_block, *widened((weights, *arrays)))[:REAL, :REAL]
    own = apply(template_block, weights, *arrays)[:REAL, :REAL]
    with patched():
        found = apply(template_block, weights, *arrays)[:REAL, :REAL]
    assert ledger.replaced == {"pair block": 1}
    assert error(found, exact) < 1.5 * error(own, exact) < 0.02


def test_the_layers_of_a_kept_block_are_replaced_and_checked(plain_gpu, ledger, monkeypatch):
    monkeypatch.setattr(recognition, "_check_full_size", lambda *_, **__: None)  # as this is one

    def block(msa, z, msa_mask, pair_mask):
        config = network.configuration().evoformer.msa_stack
        layer = modules.EvoformerIteration(config, af3.global_config())
        return layer({"msa": msa, "pair": z}, {"msa": msa_mask, "pair": pair_mask})

    masks = (normal(5, TOKENS) > -1) * IS_REAL, (normal(TOKENS, TOKENS) > -1) * IS_REAL
    masks = [mask.astype(np.float32) for mask in masks]
    arrays = normal(5, TOKENS, 32), normal(TOKENS, TOKENS, 64), *masks
    found, expected = both(block, *arrays, keep="MSA block")
    assert ledger.kept.keys() == {"MSA block"} and len(ledger.replaced) == 5
    assert error(found["msa"], expected["msa"]) < 1e-5
    assert error(found["pair"][:REAL, :REAL], expected["pair"][:REAL, :REAL]) < 1e-5


def test_a_layer_that_computes_something_else_is_kept(plain_gpu, ledger, monkeypatch):
    def transition(x):
        config = modules.TransitionBlock.Config(use_glu_kernel=False)
        return modules.TransitionBlock(config, af3.global_config(), name="layer")(x)

    swish = jax.nn.swish
    monkeypatch.setattr(jax.nn, "swish", lambda x: 1.01 * swish(x))
    assert error(*both(transition, normal(TOKENS, 64))) == 0
    assert "computes something else" in str(ledger.kept["transition"])


def tokens(x, s, z):
    attention = diffusion_transformer.SelfAttentionConfig(num_head=2)
    config = diffusion_transformer.Transformer.Config(
        attention=attention, num_blocks=6, super_block_size=2
    )
    layer = diffusion_transformer.Transformer(config, af3.global_config())
    return layer(x, IS_REAL.astype(np.float32), s, z)


TOKEN_ARRAYS = normal(TOKENS, 32), normal(TOKENS, 8), normal(TOKENS, TOKENS, 32)


def test_biases_too_large_to_hold_are_made_for_each_group(mock_gpu, unchecked, ledger, monkeypatch):
    def launches(device_bytes):
        monkeypatch.setattr(stacks, "_device_bytes", lambda: device_bytes)
        with patched():
            jax.block_until_ready(apply(tokens, weights, *TOKEN_ARRAYS))
        return sum("pair_bias_project" in name for name in mock_gpu.kernels())

    weights = network.random_weights(tokens, *TOKEN_ARRAYS)
    assert (launches(1 << 30), launches(1000)) == (1, 3) and not ledger.kept


@pytest.mark.parametrize("name", ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"])
@pytest.mark.parametrize("fraction, limit, own", [("0.95", 76, 76), ("3.2", 256, 80), ("", 60, 60)])
def test_unified_memory_is_no_room_for_biases(monkeypatch, name, fraction, limit, own):
    monkeypatch.setenv(name, fraction)
    monkeypatch.setattr(jax.Device, "memory_stats", lambda _: {"bytes_limit": limit})
    assert stacks._device_bytes() == pytest.approx(own)


def test_the_groups_keep_the_blocks_order(plain_gpu, unchecked, ledger, monkeypatch):
    monkeypatch.setattr(stacks, "_device_bytes", lambda: 1000)
    assert error(*both(tokens, *TOKEN_ARRAYS)) < 1e-5 and ledger.replaced == {"diffusion": 1}


def test_the_packed_stack_has_the_models_gradients(mock_gpu, unchecked, ledger):
    def gradients():
        def loss(arrays):
            return hk.transform(tokens).apply(weights, None, *arrays).var()

        return jax.jit(jax.grad(loss))(TOKEN_ARRAYS)

    weights = network.random_weights(tokens, *TOKEN_ARRAYS)
    with patched():
        found = gradients()
    assert ledger.replaced == {"diffusion": 1}
    assert max(map(error, found, gradients())) < 1e-4


# Under 128 atoms a window has keys that are no atoms, before or after those that are.
@pytest.mark.parametrize("atom_counts", [[9, 14, 24, 1, 22], [24, 24, 1, 24, 24, 24, 17]])
def test_the_atoms_windows_are_the_models_own(plain_gpu, unchecked, ledger, atom_counts):
    to_keys, is_real, is_real_key = probes.windows_of(atom_counts, windows=6)

    def atoms(x, s, z):
        config = network.configuration().heads.diffusion.atom_transformer
        layer = diffusion_transformer.CrossAttTransformer(config, af3.global_config())
        at_keys = atom_layout.convert(to_keys, s, layout_axes=(0, 1))
        return layer(x, is_real, to_keys, is_real_key, s, at_keys, z)[is_real]

    x, s = (normal(6, 32, width) * is_real[..., None] for width in (128, 16))
    arrays = x, s, normal(6, 32, 128, 4)
    assert error(*both(atoms, *arrays)) < 1e-5 and ledger.replaced == {"atom attention": 1}


def test_only_what_follows_from_the_arguments_stays_in_a_hoisted_function():
    def rest_of(weights):
        def function(x):
            jax.debug.callback(lambda: None)
            jax.pure_callback(np.float32, np.float32(0))
            return jnp.sin(x * jnp.exp(weights)) + jnp.tanh(weights)

        return hoisted(function, weights)

    x, weights = normal(3), jnp.arange(3.0)
    rest = rest_of(weights)
    steps = [equation.primitive.name for equation in jax.make_jaxpr(rest)(x).eqns]
    assert steps == ["debug_callback", "pure_callback", "mul", "sin", "add"]
    assert error(rest(x), np.sin(x * np.exp(weights)) + np.tanh(weights)) < 1e-6


def test_samples_share_their_noise_level():
    assert jax.vmap(denoiser._shared, out_axes=None)(jnp.full(5, 3.0)) == 3


@pytest.mark.parametrize("name, number", [("gfx90a", 6.0), ("gfx1100", 6.0), ("9.0", 9.0)])
def test_an_amd_gpu_passes_for_one_that_needs_no_triton(monkeypatch, name, number):
    def attribute(device, asked):
        if asked != "compute_capability":
            raise AttributeError(asked)
        return name

    monkeypatch.setattr(jax.Device, "__getattr__", attribute)  # where JAX has a GPU's own
    config = network.configuration("triton")

    def start():
        with pytest.raises(KeyError):  # for the first feature
            network.model.Model(config)({})

    with patched(keep="pair block,diffusion"):
        capability = jax.devices()[0].compute_capability
        hk.transform(start).init(jax.random.PRNGKey(0))
    assert capability == name and float(capability) == number
    attention = config.global_config.flash_attention_implementation
    assert attention == ("xla" if name.startswith("gfx") else "triton")
