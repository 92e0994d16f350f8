"""Finds the key loop in an AMD kernel's assembly. Reads LLVM's listings and `attnjit inspect`'s."""

import dataclasses
import math
import re
import sys
from collections.abc import Iterator

_LABEL = re.compile(r"^([\w.$]+):")
_INSTRUCTION = re.compile(r"^\s+((?:[sv]|ds|global|buffer|flat|scratch)_\w+)\s*([^\s,;]*)")
_OFFSET = re.compile(r"// ([0-9a-f]+)$")
_MATRIX_SHAPE = re.compile(r"^v_(?:mfma|wmma)_\w+?_(\d+)x(\d+)x(\d+)")
_COPIES = ("global_", "buffer_", "flat_", "ds_write", "ds_store", "s_barrier")
_Ways = dict[int, tuple[tuple[int, int, int], list[str]]]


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


def _common_path(instructions: list[Instruction], loop: set[int], exponentials: int) -> list[str]:
    outside = set(range(len(instructions))) - loop
    head = min(
        loop.intersection([0]).union(*(set(instructions[i].successors) & loop for i in outside))
    )
    # For each instruction and each count of exponentials from there on: the best way to the head.
    best: dict[int, _Ways] = {}

    def visit(index: int) -> None:
        best[index] = {}  # an inner loop finds it so, and is not taken again
        name = instructions[index].name
        ways: _Ways = {}
        for successor in loop.intersection(instructions[index].successors):
            if successor not in best:
                visit(successor)
            onward = {0: ((0, 0, 0), [])} if successor == head else best[successor]
            for before, ((products, copies, brevity), names) in onward.items():
                products += bool(_MATRIX_SHAPE.match(name))
                copies += name.startswith(_COPIES)
                way = ((products, copies, brevity - 1), [name, *names])
                total = before + name.startswith("v_exp")
                ways[total] = max(way, ways.get(total, way))
        best[index] = ways

    sys.setrecursionlimit(len(instructions) + 1000)
    visit(head)
    if exponentials and exponentials not in best[head]:
        raise ValueError(f"no way through the loop has {exponentials} exponentials")
    return best[head][exponentials or max(best[head])][1]


def key_loop(instructions: list[Instruction], exponentials: int = 0) -> list[str]:
    """The common path through the loop over stages, which passes any inner loop once.

    The loop is the one with the most exponentials, or the innermost in that with a barrier too.
    The path has the given number of exponentials, else the most. Among those it has the most
    products, then the most copies, and then the fewest instructions.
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
    return _common_path(instructions, loop, exponentials)


def count(names: list[str], *prefixes: str) -> int:
    return sum(name.startswith(prefixes) for name in names)


def scores_in(loop: list[str], wave_size: int, head_dim: int) -> int:
    """A score takes an exponential and 2 * head_dim products. Either may have other uses too."""
    shapes = filter(None, map(_MATRIX_SHAPE.match, loop))
    products = sum(math.prod(map(int, shape.groups())) for shape in shapes)
    exponentials = count(loop, "v_exp") * wave_size
    return min(exponentials, products // (2 * head_dim)) if products else exponentials
