"""Plots triangle attention's throughput from the JSON that forward.py or backward.py wrote."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

LABELS = {
    "attnjit": "attnjit",
    "attnjit-generic": "attnjit, generic variant",
    "triton": "OpenFold3 Triton",
    "triton-contiguous": "OpenFold3 Triton, contiguous bias",
    "flex": "FlexAttention",
    "cudnn": "cuDNN",
    "sdpa-efficient": "PyTorch memory-efficient",
    "cuequivariance": "cuEquivariance",
    "bionemo": "BioNeMo",
    "miniworld": "miniworld-engine",
    "miniworld-fp16": "miniworld-engine, fp16 core",
}
SHORTEST = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    document = json.loads(options.json.read_text())

    series: dict[str, dict[int, float]] = defaultdict(dict)
    for row in document["results"]:
        call, tokens, *rest = row["case"].split(":")
        plain = rest == ["bf16"] + ["backward"] * document["backward"]
        if call == "triangle" and plain and int(tokens) >= SHORTEST and "tflops" in row:
            series[row["peer"]][int(tokens)] = row["tflops"]
    if not series:
        parser.error(f"{options.json} has no timing of bf16 triangle attention")
    lengths = sorted({tokens for points in series.values() for tokens in points})

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for peer, points in sorted(series.items(), key=lambda item: -max(item[1].values())):
        ours = {"color": "black", "linewidth": 2.5 if peer == "attnjit" else 1}
        axes.plot(
            [lengths.index(tokens) for tokens in sorted(points)],
            [points[tokens] for tokens in sorted(points)],
            marker="o",
            markersize=4,
            linestyle="--" if peer == "attnjit-generic" else "-",
            label=LABELS.get(peer, peer),
            **(ours if peer.startswith("attnjit") else {}),
        )
    passes = "forward and backward" if document["backward"] else "forward"
    axes.set_title(f"Triangle attention, {passes}: bf16, 4 heads of 32, {document['device']}")
    axes.set_xticks(range(len(lengths)), map(str, lengths))
    axes.set(xlabel="tokens", ylabel="TFLOP/s", ylim=(0, None))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "attnjit"})
    figure.savefig(options.output, dpi=120, metadata={"Date": None})


if __name__ == "__main__":
    main()
