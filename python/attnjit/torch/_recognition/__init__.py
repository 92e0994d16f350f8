"""Decides by what it computes whether a layer of unknown source may be replaced.

docs/internals/recognition.md has the method, and what it cannot see.
"""


class Differs(RuntimeError):
    """The model's layer is not what its replacement computes, or cannot be shown to be."""
