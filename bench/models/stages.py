"""Times the stages of a prediction, and makes the host wait for none of them."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from models.interface import STAGES, Model


class _HostEvent:
    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "_HostEvent") -> float:
        return 1e3 * (end.seconds - self.seconds)


@contextlib.contextmanager
def timed(model: Model, inside: bool = False) -> Iterator[dict[str, float]]:
    """Seconds by stage, filled in on exit. The device must be idle by then.

    `inside` adds those of a patched model's denoiser, which are a part of diffusion's.
    """
    spans = []

    def now() -> Any:
        on_gpu = model.device.type == "cuda"
        event = torch.cuda.Event(enable_timing=True) if on_gpu else _HostEvent()
        event.record()
        return event

    def with_span(stage: str, method: Callable[..., object]) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            start = now()
            result = method(*args, **kwargs)
            spans.append((stage, start, now()))
            return result

        return call

    seconds: dict[str, float] = collections.defaultdict(float)
    modules = dict(model.network.named_modules())
    with contextlib.ExitStack() as stack:
        for stage, path in zip(STAGES, model.stages, strict=True):
            owner, _, name = path.rpartition(".")
            if owner in modules:  # Boltz-1 has no templates
                # A patch keeps a layer whose `forward` is replaced, or that has a hook.
                name = "_call_impl" if name == "forward" else name
                method = with_span(stage, getattr(modules[owner], name))
                stack.enter_context(mock.patch.object(modules[owner], name, method))
        if inside:
            from attnjit.torch._patching.rollout import Rollout

            for stage, name in ("set-up and first step", "_first"), ("later steps", "_next"):
                method = with_span(f"denoiser's {stage}", getattr(Rollout, name))
                stack.enter_context(mock.patch.object(Rollout, name, method))
        yield seconds
    for stage, start, end in spans:
        seconds[stage] += start.elapsed_time(end) / 1e3
