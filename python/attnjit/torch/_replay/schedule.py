"""Deals steps out to streams, so that a graph runs independent ones side by side.

A denoiser's matrices are small: one product alone leaves much of a large GPU idle.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from attnjit.torch._replay.tape import Buffer, Step


@dataclasses.dataclass
class Slot:
    step: Step
    stream: int
    waits: list[int]
    """Earlier slots, on other streams, that must end first."""
    frees: list[Buffer]
    """Buffers to drop before the step, which may then get their memory."""


def _dependencies(steps: Sequence[Step]) -> Iterator[list[int]]:
    """For each step, latest first, the earlier ones that it must follow."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = {}
    for index, step in enumerate(steps):
        earlier = {writer[buffer] for buffer in (*step.reads, *step.writes) if buffer in writer}
        earlier.update(reader for buffer in step.writes for reader in readers.pop(buffer, ()))
        for buffer in step.reads:
            readers.setdefault(buffer, []).append(index)
        writer.update(dict.fromkeys(step.writes, index))
        yield sorted(earlier, reverse=True)


def schedule(
    steps: Sequence[Step], keep: Collection[Buffer], streams: int = 1, main: Buffer | None = None
) -> list[Slot]:
    """The steps that do not depend on the buffer `main` get stream 0 to themselves, and run ahead.

    Sets of steps are the bits of an integer.
    """
    users: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for buffer in (*step.reads, *step.writes):
            users[buffer] = users.get(buffer, 0) | 1 << index
    slots: list[Slot] = []
    ended: list[int] = []  # for each step, all that have ended when it has
    last = [-1] * streams
    owned: list[list[Buffer]] = [[] for _ in range(streams)]
    from_main = {main}
    for index, (step, earlier) in enumerate(zip(steps, _dependencies(steps), strict=True)):
        stream = 0
        if streams > 1 and not from_main.isdisjoint(step.reads):
            from_main.update(step.writes)
            continued = [slots[other].stream for other in earlier if other in last[1:]]
            stream = continued[0] if continued else min(range(1, streams), key=last.__getitem__)
        before, waits = ended[last[stream]] if last[stream] >= 0 else 0, []
        for other in earlier:
            if not before >> other & 1:
                waits.append(other)
                before |= ended[other]
        # The allocator gives freed memory to later work on the stream that allocated it.
        frees = [buffer for buffer in owned[stream] if not users[buffer] & ~before]
        owned[stream] = [buffer for buffer in owned[stream] if buffer not in frees]
        made = (buffer for buffer in step.writes if buffer not in step.reads)
        owned[stream] += (buffer for buffer in made if buffer not in keep)
        slots.append(Slot(step, stream, waits, frees))
        ended.append(before | 1 << index)
        last[stream] = index
    return slots
