"""All that a verdict on a layer rests on, but for the values of its weights."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

from torch import nn

from attnjit import _models
from attnjit.torch._patching import origins, structure
from attnjit.torch._recognition import Differs
from attnjit.torch._recognition.code import Code, are_equal, frozen, refill, text_of

_PYTORCHS = frozenset(vars(nn.Module())) - {"training"}
_WATCHED = "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"
_MOST_FORMS = 8  # each costs a probe

_codes: dict[Hashable, tuple[Code, list[Any]]] = {}


def _code(roots: list[Any]) -> Code:
    """The blocks of a stack share one."""
    distinct = {id(root): root for root in roots}
    key = tuple(distinct)
    if key not in _codes or not _codes[key][0].is_current():
        _codes[key] = Code(distinct.values()), roots  # which keeps their ids taken
    return _codes[key][0]


class State:
    """The attributes of some modules. It does not keep the modules alive."""

    def __init__(self, modules: list[nn.Module]) -> None:
        self._attributes = [module.__dict__ for module in modules]
        self._before = [dict(attributes) for attributes in self._attributes]
        self._frozen = [
            {
                **before,
                **{name: dict(before[name]) for name in _WATCHED},
                **{name: frozen(before[name]) for name in before.keys() - _PYTORCHS},
            }
            for before in self._before
        ]

    def is_current(self) -> bool:
        return are_equal(self._attributes, self._frozen)

    def restore(self) -> None:
        for now, before, copies in zip(self._attributes, self._before, self._frozen, strict=True):
            now.clear()
            now.update(before)
            for name, value in before.items():
                refill(value, copies[name])


def _refuse_foreign_modules(owner: nn.Module, inner: list[nn.Module]) -> None:
    """Foreign code may do more than compute, as a hook does, and no probe would show that."""
    own = {origins.package_of(base.__module__) for base in type(owner).__mro__}
    methods = {}
    for cls in dict.fromkeys(map(type, inner)):
        if origins.package_of(cls.__module__) not in (*own, "einops", *_models.PACKAGES):
            raise Differs(f"it has a {cls.__module__}.{cls.__name__}, which is not the model's")
        reach = origins.reach(cls)
        if reach.replaced:
            raise Differs(f"something else has replaced {reach.replaced}")
        methods[cls] = tuple(reach.methods)
    for module in inner:
        if reason := structure.instance_objection(module, methods[type(module)]):
            raise Differs(reason)


def refuse_foreign_owner(owner: nn.Module, stock: Any) -> None:
    """`stock` is its method that has been called."""
    cls = type(owner)
    home = origins.package_of(origins.unwrapped(stock).__globals__.get("__name__", ""))
    if home not in (origins.package_of(cls.__module__), "attnjit"):
        raise Differs(f"{cls.__name__} is a subclass from elsewhere")
    method = origins.undecorated(stock)
    reach = origins.reach(cls, method.__name__, method)
    if reach.replaced:
        raise Differs(f"something else has replaced {reach.replaced}")
    if reason := structure.overridden(owner, tuple(reach.methods)):
        raise Differs(reason)


class Fingerprint:
    """Its `digest` is the same for like layers, in any process."""

    def __init__(self, owner: nn.Module, stock: Any, ours: Any) -> None:
        everything = list(owner.modules())
        self.modules = everything[1:]
        refuse_foreign_owner(owner, stock)
        _refuse_foreign_modules(owner, self.modules)
        for module in everything:
            if module.training and "training" in origins.reach(type(module)).names:
                raise Differs("it is in training mode, which may switch dropout on")
        self._classes = list(map(type, self.modules))
        self._reaches = [origins.reach(cls) for cls in dict.fromkeys(self._classes)]
        roots = [stock, ours, type(owner), *self._classes]
        texts = []
        for module in everything:
            own = {name: value for name, value in vars(module).items() if name not in _PYTORCHS}
            weights = [(n, p is None or (p.shape, p.dtype)) for n, p in module._parameters.items()]
            texts.append(f"{type(module).__name__}{[*module._modules]}{weights}")
            texts.append(text_of(own, roots))
        self.code, self._state = _code(roots), State(everything)
        self.digest = hashlib.sha256("\n".join([self.code.digest, *texts]).encode()).hexdigest()

    def is_current(self) -> bool:
        return (
            self._state.is_current()
            and self.code.is_current()
            and list(map(type, self.modules)) == self._classes
            and all(map(origins.Reach.is_current, self._reaches))  # PyTorch's classes too
        )

    def restore(self) -> None:
        self._state.restore()
        self.code.restore()


# For each layer and method, the latest, and the digests of all so far.
_latest: "weakref.WeakKeyDictionary[Any, dict[Any, tuple[Fingerprint, set[str]]]]"
_latest = weakref.WeakKeyDictionary()


def forget() -> None:
    _codes.clear()
    _latest.clear()


def of(owner: nn.Module, stock: Any, ours: Any, whole: bool = False) -> Fingerprint:
    """The same object until something changes. `ours` is the function that would replace it.

    With `whole`, the owner is not yet being called, and its own hooks and `forward` count too.
    """
    if structure.has_global_hook():
        raise Differs(structure.GLOBAL_HOOK)
    if whole:
        _refuse_foreign_modules(owner, [owner])
    known = _latest.setdefault(owner, {})
    before, forms = known.get((stock, ours), (None, set()))
    if before is not None and before.is_current():
        return before
    if len(forms) > _MOST_FORMS:
        raise Differs("its settings keep changing")
    now = Fingerprint(owner, stock, ours)
    known[stock, ours] = now, forms | {now.digest}
    return now
