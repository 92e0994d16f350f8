"""Times the forward pass beside its peers, in one run. A peer that is not installed is reported."""

import sys

import compare
from peers import PEERS

SUITES = {
    "triangle": [f"triangle:{n}" for n in (256, 384, 590, 737, 1024, 2048)],
    "whole-tiles": ["triangle:640:alone", "triangle:768:alone"],
    "masked": ["triangle:737:random-mask:alone", "triangle:1024:random-mask:alone"],
    "shapes": [
        "diffusion:737",
        "single:737",
        "template:590",
        "msa-row:384",
        "msa-column:384",
        "extra-msa:384",
    ],
    "fp32": ["triangle:384:fp32", "triangle:737:fp32", "diffusion:737:fp32"],
    "worst": ["triangle:1024:large-logits:alone"],
    "short": ["triangle:64"],
}

if __name__ == "__main__":
    sys.exit(compare.main(__doc__, SUITES, list(PEERS)))
