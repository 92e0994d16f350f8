"""Times a whole OpenFold3 prediction on a GPU, and says which layers the time goes to.

The model is the `openfold3` package's, with TF32, as its `predict` preset sets it up: 4 trunk
passes, 200 diffusion steps, 5 samples, 1024 MSA rows and 4 templates. Weights and features are
random, so the figures are times, not structures.
"""

import argparse
import collections
import contextlib
import copy
import json
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from openfold3.projects.of3_all_atom.config.model_config import model_config
from openfold3.projects.of3_all_atom.model import OpenFold3
from openfold3.tests.utils import data_utils
from torch import Tensor

DEVICE = "cuda"
PATHS = ("plain", "default", "attnjit")  # PyTorch alone, OpenFold3's Triton kernels, and the patch
STAGES = ("template_embedder", "msa_module", "pairformer_stack", "sample_diffusion", "aux_heads")
LAYERS = {  # by the start of the class's name
    "TriangleMultiplication": "triangle multiplication",
    "FusedTriangleMultiplication": "triangle multiplication",
    "TriangleAttention": "triangle attention layer",
    "SwiGLUTransition": "transition",
    "AttentionPairBias": "single attention",
    "OuterProductMean": "MSA layers",
    "MSAPairWeightedAveraging": "MSA layers",
    "DiffusionConditioning": "diffusion conditioning",
    "DiffusionTransformer": "diffusion token transformer",
    "AtomAttentionEncoder": "atom encoder",
    "AtomAttentionDecoder": "atom decoder",
}

Span = tuple[str, torch.cuda.Event, torch.cuda.Event]


def build_model(blocks: int) -> OpenFold3:
    config = copy.deepcopy(model_config)
    memory = config.settings.memory.eval
    memory.chunk_size = 1024
    memory.offload_inference.confidence_heads = True
    memory.offload_inference.token_cutoff = 2800
    config.architecture.pairformer.no_blocks = blocks
    # The model's own initialisation is slow, and leaves many weights zero.
    with mock.patch("scipy.stats.truncnorm.rvs", lambda size, **_: torch.zeros(size).numpy()):
        model = OpenFold3(config).to(DEVICE).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=0.5 * layer.in_features**-0.5)
    return model


def make_features(tokens: int) -> dict[str, Tensor]:
    torch.manual_seed(tokens)
    amino_acids = data_utils.STANDARD_PROTEIN_RESIDUES_3[:20]
    with mock.patch.object(data_utils, "STANDARD_RESIDUES_3", amino_acids):
        batch = data_utils.random_of3_features(1, tokens, 1024, 4)
    return {k: v.to(DEVICE) for k, v in batch.items() if k not in ("ground_truth", "loss_weights")}


def _event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


@contextlib.contextmanager
def watched(modules: list[tuple[str, torch.nn.Module]]) -> Iterator[list[Span]]:
    """Records a span, under its label, for each call of a module that is inside no other."""
    spans: list[Span] = []
    starts: list[torch.cuda.Event | None] = []
    labels = {module: label for label, module in modules}

    def before(*_: object) -> None:
        starts.append(None if starts else _event())

    def after(module: torch.nn.Module, *_: object) -> None:
        if (start := starts.pop()) is not None:
            spans.append((labels[module], start, _event()))

    with contextlib.ExitStack() as hooks:
        for module in labels:
            hooks.enter_context(module.register_forward_pre_hook(before))
            hooks.enter_context(module.register_forward_hook(after))
        yield spans


def _seconds_by_label(spans: list[Span]) -> dict[str, float]:
    seconds: dict[str, float] = collections.defaultdict(float)
    for label, start, end in spans:
        seconds[label] += start.elapsed_time(end) / 1e3
    return dict(seconds)


def _predict(
    model: OpenFold3, features: dict[str, Tensor], recycles: int, steps: int
) -> tuple[Tensor, float]:
    model.shared.num_recycles = recycles
    model.shared.diffusion.no_full_rollout_steps = steps
    began = time.perf_counter()
    atoms = model(dict(features))[1]["atom_positions_predicted"]
    torch.cuda.synchronize()
    return atoms, time.perf_counter() - began


def measure(model: OpenFold3, features: dict[str, Tensor], steps: int) -> dict[str, Any]:
    _, warm_up = _predict(model, features, 0, 2)  # compiles, and tunes the chunk sizes
    stages = [(name, getattr(model, name)) for name in STAGES]
    layers = [
        (label, module)
        for module in model.modules()
        for start, label in LAYERS.items()
        if type(module).__name__.startswith(start)
    ]
    torch.cuda.reset_peak_memory_stats()
    with watched(stages) as stage_spans, watched(layers) as layer_spans:
        atoms, seconds = _predict(model, features, 3, steps)
    return {
        "seconds": seconds,
        "warm_up_seconds": warm_up,
        "peak_bytes": torch.cuda.max_memory_allocated(),
        "finite": bool(atoms.isfinite().all()),
        "stages": _seconds_by_label(stage_spans),
        "layers": _seconds_by_label(layer_spans),
    }


def _enter_path(model: OpenFold3, path: str) -> contextlib.AbstractContextManager[object]:
    model.settings.memory.eval.use_triton_triangle_kernels = path != "plain"
    if path != "attnjit":
        return contextlib.nullcontext()
    import attnjit

    attnjit.configure(on_miss="block")
    return attnjit.patch(quiet=True)


def _print_row(row: dict[str, Any]) -> None:
    print(
        f"{row['tokens']} tokens, {row['path']}: {row['seconds']:.2f} s,"
        f" {row['peak_bytes'] / 2**30:.1f} GiB, after {row['warm_up_seconds']:.1f} s of warm-up",
        "" if row["finite"] else "(the result is not finite)",
    )
    for part in ("stages", "layers"):
        print("  ", ", ".join(f"{label} {s:.2f}" for label, s in row[part].items()), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[384, 737])
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS[1:])
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--steps", type=int, default=200, help="of diffusion")
    parser.add_argument("--blocks", type=int, default=48, help="of the Pairformer")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("high")
    model = build_model(options.blocks)

    rows: list[dict[str, Any]] = []
    document = {"device": torch.cuda.get_device_name(), "dtype": options.dtype, "results": rows}
    print(f"{document['device']}, {options.dtype}", flush=True)
    for tokens in options.tokens:
        features = make_features(tokens)
        for path in options.paths:
            autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=options.dtype == "bf16")
            with _enter_path(model, path), autocast:
                rows.append({"tokens": tokens, "path": path})
                rows[-1] |= measure(model, features, options.steps)
            _print_row(rows[-1])
            if options.json:
                options.json.write_text(json.dumps(document, indent=1) + "\n")
    return int(not all(row["finite"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
