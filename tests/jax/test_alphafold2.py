"""The real package's layers, with and without the patch."""

import copy

import jax
import jax.numpy as jnp
import pytest

from alphafold2_layers import EVOFORMER, evoformer, pair_layer
from attnjit import _patch
from operation_cases import error

PARTS = {"attention": 2, "triangle attention": 2, "trimul": 2, "transition": 2}


def largest_error(found, expected):
    return max(jax.tree.leaves(jax.tree.map(error, found, expected)))


def test_the_evoformer_in_bfloat16_is_as_close_to_float32_as_stock(simulated_gpu, ledger):
    expected, network = evoformer().run(), evoformer(jnp.bfloat16)
    stock_error = largest_error(network.run(), expected)
    with _patch.patch_model("alphafold"):
        found = network.run()
    assert ledger.replaced == PARTS and not ledger.kept and not ledger.warned_of
    assert largest_error(found, expected) < stock_error
    kernels = " ".join(simulated_gpu.kernels())
    assert all(fused in kernels for fused in ("apply", "factors", "project"))


def test_a_design_step_gets_the_backward_kernels_for_all_its_attention(mock_gpu, ledger):
    network = evoformer(jnp.bfloat16, remat=True)

    def loss(msa):
        out = network.apply(network.params, network.inputs | {"msa": msa})
        return out["msa"].sum() + out["pair"].sum()

    with _patch.patch_model("alphafold"):
        program = jax.jit(jax.grad(loss)).lower(network.inputs["msa"]).as_text()
    assert set(ledger.replaced) == set(PARTS) and not ledger.kept
    assert (program.count("grad_q:"), program.count("grad_bias:")) == (4, 3)


@pytest.mark.parametrize("fused", [False, True])
def test_trimul_reads_both_forms_of_its_weights(plain_gpu, ledger, fused):
    settings = copy.deepcopy(EVOFORMER.triangle_multiplication_incoming)
    settings.fuse_projection_weights = fused
    network = pair_layer("TriangleMultiplication", settings)
    expected = network.run()
    with _patch.patch_model("alphafold"):
        assert error(network.run(), expected) < 1e-5
    assert ledger.replaced == {"trimul": 1}
