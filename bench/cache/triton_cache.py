"""Times attnjit's cache beside Triton's, on triangle attention for gfx942. It needs no GPU.

    ./dev build cache_bench && python bench/cache/triton_cache.py

It needs the packages triton, torch and openfold3 0.5.1, and 3 GB of temporary space.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LENGTHS = [76, 256, 384, 590, 737, 1024, 1311, 2048]


def attnjit(*args: object) -> dict[str, float]:
    command = [str(ROOT / "build/bin/cache_bench"), *map(str, args)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def triton_source(triton: Any, length: int) -> Any:
    """OpenFold3's forward kernel, specialised as a call with bf16 and 4 heads of 32 does it."""
    kernel = importlib.import_module("openfold3.core.kernels.triton.evoformer")._attn_fwd.fn
    row = 4 * 32
    strides = {
        "batch": length * length * row,
        "msa": length * row,
        "head": 32,
        "seq": row,
        "dim": 1,
    }
    integers = {f"stride_{x}_{axis}": s for x in "QKVO" for axis, s in strides.items()}
    bias = {"batch": 4 * length * length, "head": 1, "seq1": 4 * length, "seq2": 4}
    integers |= {f"stride_pair_bias_{axis}": s for axis, s in bias.items()}
    integers |= {"stride_mask_batch": length * length, "stride_mask_msa": length}
    constants: dict[str, int | str] = {name: 1 for name, value in integers.items() if value == 1}
    constants |= {"stride_mask_seq": 1, "BATCH_SIZE": 1, "N_SEQ": length, "SEQ_LEN": length}
    constants |= {"HEAD": 4, "DIM": 32, "BLOCK_DIM": 32, "BLOCK_SIZE_Q": 64, "BLOCK_SIZE_KV": 16}
    constants |= {"EVEN_Q": length % 64 == 0, "EVEN_KV": length % 16 == 0, "EVEN_DIM": True}
    constants |= {"HAS_PAIR_BIAS": True, "USE_EXP2": False, "DOT_PRECISION": "ieee"}
    types = dict.fromkeys(integers, "i32") | dict.fromkeys(constants, "constexpr")
    types |= {"softmax_scale": "fp32", "M": "*fp32"}
    signature = {name: types.get(name, "*bf16") for name in kernel.arg_names}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, kind) in enumerate(signature.items())
        if kind.startswith("*") or integers.get(name, 1) % 16 == 0
    }
    return triton.compiler.ASTSource(kernel, signature, constants, aligned)


def measure_triton(folder: Path) -> dict[str, float]:
    os.environ["TRITON_CACHE_DIR"] = str(folder)
    triton = importlib.import_module("triton")
    target = importlib.import_module("triton.backends.compiler").GPUTarget("hip", "gfx942", 64)
    options = {"num_warps": 4, "num_stages": 1, "waves_per_eu": 3, "allow_flush_denorm": True}
    sources = [triton_source(triton, length) for length in LENGTHS]

    def get_all() -> float:
        start = time.process_time()
        for source in sources:
            triton.compile(source, target=target, options=options)
        return (time.process_time() - start) * 1e6 / len(sources)

    get_all()
    files = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    hit_us = statistics.median(get_all() for _ in range(100))
    if any(path.stat().st_mtime_ns != old.st_mtime_ns for path, old in files.items()):
        raise RuntimeError("Triton compiled again, so these were not hits")
    code = [status.st_size for path, status in files.items() if path.suffix == ".hsaco"]
    return {
        "hit_us": hit_us,
        "entry_bytes": sum(status.st_size for status in files.values()) / len(LENGTHS),
        "code_bytes": statistics.mean(code),
    }


def compare(folder: Path) -> None:
    theirs = measure_triton(folder / "triton")
    ours = attnjit("hits", folder / "attnjit", *LENGTHS)
    print(f"{'':44}{'attnjit':>10}{'Triton':>10}{'ratio':>8}")
    for label, mine, other in [
        ("disk hit (key, read, verify, decompress), µs", "hit_us", "hit_us"),
        ("  with source generation and tuned tile, µs", "from_variant_us", "hit_us"),
        ("entry on disk, bytes", "entry_bytes", "entry_bytes"),
        ("  its code object, bytes", "code_bytes", "code_bytes"),
    ]:
        print(f"{label:44}{ours[mine]:10.1f}{theirs[other]:10.1f}{theirs[other] / ours[mine]:8.1f}")
    print(f"the key covers {ours['source_bytes']} bytes of source")


def scale(folder: Path) -> None:
    for entries, hit_us in attnjit("scale", folder).items():
        bundle = folder / f"{entries}.bundle"
        peak = attnjit("import", folder / f"import{entries}", bundle)["peak_kib"] / 1024
        print(
            f"{entries:>6} entries: a hit takes {hit_us:.1f} µs; importing their "
            f"{bundle.stat().st_size / 2**20:.0f} MiB bundle peaks at {peak:.1f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-scale", action="store_true", help="skip the 100,000 entries")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder))
        if not args.no_scale:
            scale(Path(folder))


if __name__ == "__main__":
    main()
