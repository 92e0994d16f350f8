"""Times the forward and backward pass together, with the bias gradient, beside their peers."""

import sys

import compare

SUITES = {"triangle": [f"triangle:{n}" for n in (384, 737, 1024)]}
PEERS = ["attnjit", "triton", "triton-contiguous", "trifast", "cuequivariance", "miniworld"]

if __name__ == "__main__":
    sys.exit(compare.main(__doc__, SUITES, PEERS, passes="backward"))
