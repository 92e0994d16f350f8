"""Installs other versions, forks and models, and holds their patched layers against their own.

    PYTHONPATH=build/python tests/python/with-torch build/tests/python/torch-env \\
        tests/python/other_models.py [--device cuda --tokens 384] [--trunk] [NAME...]

The import hook patches each, as under `attnjit run`. On the CPU, PyTorch's operators stand in for
the kernels. On a GPU the blocks have the models' own widths, run in bfloat16, and are timed.
OpenFold 2 is on no package index: give the folder of a checkout as --openfold.
"""

import argparse
import contextlib
import dataclasses
import importlib
import importlib.machinery
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import packages

LAYERS = "triangle attention", "trimul", "transition"


def named(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


# Each gives a block of so many channels, and a function that calls it on s, z and z's mask.


def boltz_block(channels, package="boltz"):
    block = named(f"{package}.model.layers.pairformer.PairformerLayer")
    has_v2 = "v2" in block.__init__.__code__.co_varnames
    block = block(384, channels, **({"v2": True} if has_v2 else {}))
    return block, lambda s, z, mask: block(s, z, mask[:, 0], mask, 512)


def boltzgen_block(channels):
    """With one layer of attention as its denoiser may have it, with norms of q and k."""
    block, call = boltz_block(channels, "boltzgen")
    attention = named("boltzgen.model.layers.attention.AttentionPairBias")
    block.last = attention(384, channels, 16, use_qk_norm=True)

    def both(s, z, mask):
        s, z = call(s, z, mask)
        return block.last(s, z, mask[:, 0], s), z

    return block, both


def openfold3_block(channels):
    block = named("openfold3.core.model.latent.base_blocks.PairBlock")
    block = block(channels, channels, 32, 4, "swiglu", 4, 0.25, False, 1e9)
    return block, lambda s, z, mask: block(z, mask, inplace_safe=True)


def protenix_block(channels, package="protenix"):
    block = named(f"{package}.model.modules.pairformer.PairformerBlock")
    block = block(c_z=channels, c_hidden_mul=channels, no_heads_pair=channels // 32)
    return block, block


def intellifold_block(channels):
    block = named("intellifold.openfold.model.pairformer.PairStack")
    block = block(channels, channels, 32, 4, 4, 0.25, 1e9, 1e-8)
    return block, lambda s, z, mask: block(z, mask, inplace_safe=True)


def rf3_block(channels):
    attention = {"n_head": 4, "d_hidden": 32}
    block = named("rf3.model.layers.pairformer_layers.PairformerBlock")(
        384, channels, 0.25, {"d_hidden": channels}, attention, {"n_head": 16}
    )
    return block, lambda s, z, mask: block(s, z)


def esm_block(channels):
    block = named("esm.models.esmfold2.layers.PairUpdateBlock")(channels)
    block.last = named("esm.models.esmfold2.model.PairTransition")(channels)
    return block, lambda s, z, mask: block.last(block(z, mask))


def esmfold2_block(channels):
    sizes = {"pairwise_hidden_size": channels, "pair_transition_intermediate_size": 4 * channels}
    block = named("transformers.models.esmfold2.modeling_esmfold2.EsmFold2PairUpdateLayer")
    block = block(SimpleNamespace(**sizes, chunk_size=8))
    return block, lambda s, z, mask: block(z, mask)


def esmfold_block(channels):
    widths = {"sequence_head_width": 32, "pairwise_head_width": 32}
    config = SimpleNamespace(
        sequence_state_dim=384, pairwise_state_dim=channels, dropout=0, **widths
    )
    block = named("transformers.models.esm.modeling_esmfold.EsmFoldTriangularSelfAttentionBlock")
    block = block(config)
    return block, lambda s, z, mask: block(s, z, mask[:, 0])


def openfold_block(channels):
    block = named("openfold.model.evoformer.PairStack")
    block = block(channels, channels, 32, 4, 4, 0.25, False, 1e9, 1e-10)
    return block, lambda s, z, mask: block(z, mask, chunk_size=8, inplace_safe=True)


# Each gives an MSA module and a Pairformer of so many blocks, and a function as above.


def boltzgen_trunk(channels, blocks=64, rows=1024):
    import torch

    trunk = torch.nn.Module()
    msa = named("boltzgen.model.modules.trunk.MSAModule")
    trunk.msa = msa(64, channels, 384, min(blocks, 4), 0.15, 0.25, False, use_paired_feature=True)
    trunk.stack = named("boltzgen.model.layers.pairformer.PairformerModule")(384, channels, blocks)

    def call(s, z, mask):
        ones = s.new_ones(1, rows, s.shape[1])
        features = {name: ones for name in ("has_deletion", "deletion_value", "msa_paired")}
        features |= {"msa": torch.randint_like(ones, 20).long(), "msa_mask": ones}
        z = z + trunk.msa(z, s, features | {"token_pad_mask": mask[:, 0]})
        return trunk.stack(s, z, mask[:, 0], mask)

    return trunk, call


def opendde_trunk(channels, blocks=48, rows=1280):
    import torch

    trunk, sizes = torch.nn.Module(), {"c_z": channels, "hidden_scale_up": True}
    home, depth = "opendde.model.modules.pairformer", {"msa_depth": rows}
    msa = named(f"{home}.MSAModule")
    trunk.msa = msa(min(blocks, 4), 128, c_s_inputs=384, msa_configs=depth, **sizes)
    trunk.stack = named(f"{home}.PairformerStack")(blocks, **sizes)

    def call(s, z, _):
        ones = s.new_ones(rows, s.shape[1])
        features = {"msa": torch.randint_like(ones, 20).long()}
        features |= {"has_deletion": ones, "deletion_value": ones}
        z = z[0].to(torch.get_autocast_dtype("cuda") if z.is_cuda else z.dtype)
        return trunk.stack(s[0], trunk.msa(features, z, s[0], None), None)

    return trunk, call


@dataclasses.dataclass
class Case:
    requirements: tuple[str, ...]
    network: str
    """The module whose import has it patched."""
    block: Callable
    parts: tuple[str, ...]
    """Those that must be replaced."""
    channels: int = 128
    absent: tuple[str, ...] = ()
    """Packages that it imports, and that no layer uses."""
    prediction: str | None = None
    """The model of bench/models whose whole prediction it can make."""
    trunk: Callable | None = None


_BOLTZ = "boltz.model.models.boltz2", boltz_block, ("pair block", "single block")
_OPENFOLD3 = "openfold3.projects.of3_all_atom.model", openfold3_block, ("pair block",)
_HUGGING_FACE = (
    *("transformers==5.27.1", "huggingface-hub==2.9.0", "tokenizers==0.23.3", "safetensors"),
    *("regex", "httpx2", "httpcore2", "anyio", "h11", "truststore"),
)
_RF3_NEEDS = "jaxtyping wadler-lindig opt-einsum environs marshmallow python-dotenv beartype"

CASES = {
    "boltz-community": Case(("boltz-community==2.13.0",), *_BOLTZ, prediction="boltz2"),
    "boltz-2.2.0": Case(("boltz==2.2.0",), *_BOLTZ, prediction="boltz2"),
    "boltz-2.1": Case(("boltz==2.1.1",), *_BOLTZ, absent=("cuequivariance_torch",)),
    "boltzgen": Case(
        ("boltzgen==0.3.2",),
        "boltzgen.model.models.boltz",
        boltzgen_block,
        (*_BOLTZ[2], "attention"),
        trunk=boltzgen_trunk,
        absent=("matplotlib", "hydride", "pydssp", "logomaker", "omegaconf", "edit_distance"),
    ),
    "openfold3-0.4.3": Case(("openfold3==0.4.3",), *_OPENFOLD3),
    "openfold3-0.4.5": Case(("openfold3==0.4.5",), *_OPENFOLD3),
    "protenix-1.1": Case(
        ("protenix==1.1.0",),
        "protenix.model.protenix",
        protenix_block,
        ("pair block", "single block"),
        prediction="protenix",
    ),
    "opendde": Case(
        ("opendde==2.0.1",),
        "opendde.model.opendde",
        lambda channels: protenix_block(channels, "opendde"),
        ("pair block", "pair bias"),
        channels=384,
        trunk=opendde_trunk,
    ),
    "intellifold": Case(
        ("intellifold==2.0.4",), "intellifold.openfold.model.model", intellifold_block, LAYERS
    ),
    "rf3": Case(
        ("rc-foundry==1.0.0", *_RF3_NEEDS.split()),
        "rf3.model.RF3",
        rf3_block,
        LAYERS,
        absent=("omegaconf", "atomworks", "hydra", "tree", "toolz", "rich", "lightning"),
    ),
    "esm": Case(
        ("esm==3.5.1", *_HUGGING_FACE, "httpx", "httpcore", "tenacity", "attrs"),
        "esm.models.esmfold2.model",
        esm_block,
        LAYERS[1:],
        channels=256,
        absent=("accelerate", "zstd", "msgpack_numpy", "cloudpathlib", "pygtrie", "pydssp"),
    ),
    "esmfold2": Case(
        _HUGGING_FACE,
        "transformers.models.esmfold2.modeling_esmfold2",
        esmfold2_block,
        LAYERS[1:],
        channels=256,
    ),
    "esmfold": Case(
        _HUGGING_FACE, "transformers.models.esm.modeling_esmfold", esmfold_block, LAYERS
    ),
    "openfold": Case(
        (), "openfold.model.evoformer", openfold_block, LAYERS, absent=("attn_core_inplace_cuda",)
    ),
}


class Absent:
    """Answers an import statement with a mock. A package that only asks finds nothing."""

    def __init__(self, names):
        self._names = names

    def find_spec(self, name, *_):
        is_asked = sys._getframe(2).f_globals["__name__"] == "importlib.util"
        if is_asked or not any(f"{name}.".startswith(f"{own}.") for own in self._names):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return mock.MagicMock(__path__=[])

    def exec_module(self, module):
        pass


def compare(what, run, parts, bound, timed=False):
    """Prints one line, and gives whether all is well."""
    import torch

    from attnjit import _ledger
    from attnjit.torch import _measure
    from attnjit.torch._patching import context

    def seeded():
        torch.manual_seed(0)
        return run()

    def own():
        with context.changed(only_stock=context.Kernels.PLAIN):
            return seeded()

    _ledger.clear()
    expected = own()
    error = _measure.relative_error(seeded(), expected)
    replaced, kept = dict(_ledger.entries.replaced), dict(_ledger.entries.kept)
    is_right = error <= bound and all(part in replaced for part in parts)
    line = f"{'ok' if is_right else 'FAILED'} {what}: error {error:.1e}; replaced {replaced}"
    if timed:
        ours, plain = (
            _measure.best_time(lambda f=f: f, torch.device("cuda")) for f in (seeded, own)
        )
        line += f"; {ours * 1e3:.2f} ms, plain PyTorch {plain * 1e3:.2f} ms, {plain / ours:.1f}x"
    print(line + (f"; kept {kept}" if kept else ""), flush=True)
    return is_right


def check(name, device, tokens, channels=None, trunk=False):
    """In a process that has the package on its path, and the hook."""
    case, on_gpu = CASES[name], device == "cuda"
    sys.meta_path.insert(0, Absent(case.absent))
    importlib.import_module(case.network)
    import pytest
    import torch

    import plain_kernels
    from attnjit.torch._patching import race
    from real_models import hard_job, load, pair_inputs, randomised

    weights = importlib.import_module("models.weights")  # which real_models has put on the path

    if not on_gpu:
        monkeypatch = pytest.MonkeyPatch()
        plain_kernels.stand_in(monkeypatch)
        monkeypatch.setattr(race, "can_run", lambda _: False)
        monkeypatch.setattr("attnjit.torch._measure.clear_win", lambda _: 0.0)
    torch.manual_seed(0)
    channels, parts = channels or case.channels, case.parts
    if trunk:
        with weights.skipping_initialisation():
            block, call = case.trunk(channels, *(() if on_gpu else (2, 12)))
        weights.randomise(block.to(device).eval())  # which keeps so deep a stack stable
        name, parts = f"{name}, trunk of {channels} channels", ("pair block",)
    else:
        with weights.skipping_initialisation():
            block, call = case.block(channels)
        randomised(block).to(device)
    inputs = [t.to(device) for t in (torch.randn(1, tokens, 384), *pair_inputs(channels, tokens))]
    autocast = torch.autocast("cuda", torch.bfloat16) if on_gpu else contextlib.nullcontext()
    with torch.no_grad(), autocast:
        bound = (0.1 if trunk else 3e-2) if on_gpu else 2e-5
        results = [compare(name, lambda: call(*map(torch.clone, inputs)), parts, bound, on_gpu)]
    if case.prediction and not on_gpu:
        model = load(case.prediction, device)
        features, parts = hard_job(model, 10), ("pair block", "diffusion")
        with model.path("fp32"):
            results.append(
                compare(
                    f"{name}, whole",
                    lambda: model.predict(features, recycles=0).tensors(),
                    parts,
                    1e-4,
                )
            )
    return all(results)


def run(name, *options, openfold=None):
    """Checks one in a process of its own."""
    import attnjit

    requirements = CASES[name].requirements
    folder = packages.folder(*requirements) if requirements else openfold
    path = Path(attnjit.__file__).parent / "_startup", folder, os.environ.get("PYTHONPATH", "")
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "ATTNJIT_PATCH": "1"}
    if "cuda" not in options:
        variables["ATTNJIT_PRECISION"] = "tf32"
    command = sys.executable, "-W", "ignore", __file__, "--inside", *options, name
    return subprocess.run(command, env=os.environ | variables, check=False).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--tokens", type=int, default=19)
    parser.add_argument("--channels", type=int, help="of the pair tensor")
    parser.add_argument("--trunk", action="store_true", help="one pass, in place of one block")
    parser.add_argument("--openfold", type=Path)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    names = given.names or [name for name in CASES if name != "openfold" or given.openfold]
    if unknown := set(names) - set(CASES):
        parser.error(f"{', '.join(unknown)}: the names are {', '.join(CASES)}")
    if given.trunk and not all(CASES[name].trunk for name in names):
        parser.error("--trunk is for " + " and ".join(n for n in CASES if CASES[n].trunk))
    if given.inside:
        return check(names[0], given.device, given.tokens, given.channels, given.trunk)
    if "openfold" in names and not given.openfold:
        parser.error("openfold needs --openfold")
    options = ["--device", given.device, "--tokens", str(given.tokens)]
    options += ["--channels", str(given.channels or 0), *["--trunk"] * given.trunk]
    results = [run(name, *options, openfold=given.openfold) for name in names]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
