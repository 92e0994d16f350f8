"""Times attention on hard inputs beside its peers, in one run.

Every peer runs the plain and the tf32 cases. The fastest peers run the others too.
"""

import sys

import compare
from peers import PEERS

LENGTHS = (384, 768, 1024)


def _beside_plain(*words: str, lengths: tuple[int, ...] = LENGTHS) -> list[str]:
    return [f"triangle:{n}:rivals{word}" for n in lengths for word in ("", *words)]


SUITES = {
    "plain": [f"triangle:{n}" for n in LENGTHS],
    "scores": _beside_plain(":offset", ":shifted", ":wide"),
    "fp16": _beside_plain(":fp16"),
    "padding": _beside_plain(":no-mask", ":unpadded", ":padded"),
    "tf32": [
        f"{call}:737:{words}"
        for call in ("triangle", "diffusion")
        for words in ("bf16:rivals", "tf32", "fp32:alone")
    ],
    "backward": [f"triangle:{n}:backward:rivals" for n in (384, 1024)],
    "sustained": _beside_plain(":sustained", lengths=(768, 1024)),
}

if __name__ == "__main__":
    sys.exit(compare.main(__doc__, SUITES, [peer for peer in PEERS if peer != "attnjit-generic"]))
