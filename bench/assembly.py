"""Finds the key loop in an AMD kernel's assembly. Reads LLVM's listings and `attnjit inspect`'s."""

import dataclasses
import math
import re
from collections.abc import Iterator

_LABEL = re.compile(r"^([\w.$]+):")
_INSTRUCTION = re.compile(r"^\s+((?:[sv]|ds|global|buffer|flat|scratch)_\w+)\s*([^\s,;]*)")
_OFFSET = re.compile(r"// ([0-9a-f]+)$")
_MATRIX_SHAPE = re.compile(r"^v_(?:mfma|wmma)_\w+?_(\d+)x(\d+)x(\d+)")


@dataclasses.dataclass
class Instruction:
    name: str
    successors: list[int]


def parse(text: str) -> list[Instruction]:
    found: list[tuple[str, str | int]] = []
    index_of: dict[str | int, int] = {}  # by label, or by offset
    for line in text.splitlines():
        if label := _LABEL.match(line):
            index_of[label[1]] = len(found)
        elif instruction := _INSTRUCTION.match(line):
            name, target = instruction.groups()
            if offset := _OFFSET.search(line):
                index_of[int(offset[1], 16)] = len(found)
                if "branch" in name:  # a signed 16-bit count of words after the branch
                    words = (int(target, 0) + 0x8000) % 0x10000 - 0x8000
                    target = int(offset[1], 16) + 4 + 4 * words
            found.append((name, target))

    instructions = []
    for index, (name, target) in enumerate(found):
        falls_through = name not in ("s_branch", "s_endpgm") and index + 1 < len(found)
        successors = [index + 1] * falls_through
        if "branch" in name:
            successors.append(index_of[target])
        instructions.append(Instruction(name, successors))
    return instructions


def _reachable(start: int, edges: list[list[int]]) -> set[int]:
    seen: set[int] = set()
    pending = list(edges[start])
    while pending:
        if (index := pending.pop()) not in seen:
            seen.add(index)
            pending += edges[index]
    return seen


def _rescaling(instructions: list[Instruction], loop: set[int]) -> set[int]:
    """The sides of the loop's branches that run only when a row's maximum rises.

    Such a side has exponentials, but no matrix product or barrier, and is longer than the other.
    """
    edges = [
        [] if _MATRIX_SHAPE.match(instruction.name) else instruction.successors
        for instruction in instructions
    ]
    rare: set[int] = set()
    for branch in loop:
        sides = instructions[branch].successors
        if len(sides) < 2 or not loop.issuperset(sides):
            continue
        cut = [[] if index == branch else onward for index, onward in enumerate(edges)]
        one, other = (({side} | _reachable(side, cut)) & loop - {branch} for side in sides)
        longer = max(one - other, other - one, key=len)
        names = [instructions[index].name for index in longer]
        if count(names, "v_exp") and not count(names, "v_mfma", "v_wmma", "s_barrier"):
            rare |= longer
    return rare


def _loops(instructions: list[Instruction], outer: set[int] | None) -> Iterator[set[int]]:
    """The loops with an exponential that are directly inside `outer`, or inside no other."""
    inside = set(range(len(instructions)))
    if outer is not None:  # without its entries, it is no loop any more
        inside = outer.difference([0], *(instructions[i].successors for i in inside - outer))
    forward: list[list[int]] = [[] for _ in instructions]
    backward: list[list[int]] = [[] for _ in instructions]
    for index in inside:
        for successor in inside.intersection(instructions[index].successors):
            forward[index].append(successor)
            backward[successor].append(index)

    seen: set[int] = set()
    for index in sorted(inside):
        if instructions[index].name.startswith("v_exp") and index not in seen:
            if loop := _reachable(index, forward) & _reachable(index, backward):
                seen |= loop
                yield loop


def key_loop(instructions: list[Instruction]) -> tuple[list[str], list[str]]:
    """The loop over stages: its common path, and its rescaling.

    It is the loop with the most exponentials, or the innermost one in that which has a barrier too.
    The common path has each other instruction once, on any branch and in any inner loop.
    """

    def names(indices: set[int]) -> list[str]:
        return [instructions[index].name for index in sorted(indices)]

    loop = None
    candidates = list(_loops(instructions, None))
    while candidates:
        loop = max(candidates, key=lambda indices: count(names(indices), "v_exp"))
        candidates = [c for c in _loops(instructions, loop) if count(names(c), "s_barrier")]
    if loop is None:
        raise ValueError("the kernel has no loop with an exponential")
    rare = _rescaling(instructions, loop)
    return names(loop - rare), names(rare)


def count(names: list[str], *prefixes: str) -> int:
    return sum(name.startswith(prefixes) for name in names)


def scores_in(loop: list[str], wave_size: int, head_dim: int) -> int:
    """A score takes an exponential and 2 * head_dim products. Either may have other uses too."""
    shapes = filter(None, map(_MATRIX_SHAPE.match, loop))
    products = sum(math.prod(map(int, shape.groups())) for shape in shapes)
    return min(count(loop, "v_exp") * wave_size, products // (2 * head_dim))
