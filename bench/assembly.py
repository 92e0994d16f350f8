"""Finds the key loop in an AMD kernel's assembly. Reads LLVM's listings and `attnjit inspect`'s."""

import dataclasses
import math
import re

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


def key_loop(instructions: list[Instruction]) -> list[str]:
    """Every instruction, on any branch, of the outermost loop that has the most exponentials."""
    forward = [instruction.successors for instruction in instructions]
    backward: list[list[int]] = [[] for _ in instructions]
    for index, successors in enumerate(forward):
        for successor in successors:
            backward[successor].append(index)

    loops: list[set[int]] = []
    for index, instruction in enumerate(instructions):
        if instruction.name.startswith("v_exp") and not any(index in loop for loop in loops):
            loops.append(_reachable(index, forward) & _reachable(index, backward))
    bodies = [[instructions[index].name for index in sorted(loop)] for loop in loops if loop]
    if not bodies:
        raise ValueError("the kernel has no loop with an exponential")
    return max(bodies, key=lambda body: count(body, "v_exp"))


def count(names: list[str], *prefixes: str) -> int:
    return sum(name.startswith(prefixes) for name in names)


def scores_in(loop: list[str], wave_size: int, head_dim: int) -> int:
    """A score takes an exponential and 2 * head_dim products. Either may have other uses too."""
    shapes = filter(None, map(_MATRIX_SHAPE.match, loop))
    products = sum(math.prod(map(int, shape.groups())) for shape in shapes)
    return min(count(loop, "v_exp") * wave_size, products // (2 * head_dim))
