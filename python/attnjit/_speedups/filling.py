"""Copies a checkpoint into a network on one thread.

PyTorch shares each of the thousands of copies among all cores, and waits for the last. While the
prewarm or another job holds some cores, those waits take far longer than the copies.
"""

import functools
from typing import Any


def fill_on_one_thread() -> None:
    import torch

    own = torch.nn.Module.load_state_dict

    @functools.wraps(own)
    def load_state_dict(*arguments: Any, **options: Any) -> Any:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return own(*arguments, **options)
        finally:
            torch.set_num_threads(threads)

    torch.nn.Module.load_state_dict = load_state_dict
