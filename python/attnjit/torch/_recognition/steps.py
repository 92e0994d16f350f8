"""A step of a denoiser of unknown source, run so that it leaves no trace in the job."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from attnjit.torch._generators import Generators
from attnjit.torch._recognition import Differs
from attnjit.torch._recognition.audit import Audit
from attnjit.torch._recognition.fingerprint import Fingerprint


def audited(
    step: Callable[[], Any], varying: Iterable[Tensor], fingerprint: Fingerprint
) -> tuple[Any, int]:
    """Gives its result, and a hash of what it has done to the varying tensors.

    Raises `Differs` if steps at other noise levels could be unlike it.
    """
    varying = list(varying)
    audit, start = Audit(varying), Generators(varying[0].device)
    try:
        with audit:
            result = step()
    finally:
        has_drawn = not start.are_as(Generators(varying[0].device))
        start.restore()
        has_changed = not fingerprint.is_current()
        if has_changed:
            fingerprint.restore()
    if audit.refusal:
        raise Differs(audit.refusal)
    if has_drawn or has_changed:
        raise Differs(f"it {'draws random numbers' if has_drawn else 'changes its own state'}")
    return result, hash(tuple(audit.applied))
