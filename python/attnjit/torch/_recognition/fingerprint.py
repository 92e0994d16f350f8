"""All that a verdict on a layer rests on, but for the values of its weights."""

import hashlib
import itertools
import operator
import weakref
from collections.abc import Hashable
from typing import Any

from torch import nn

from attnjit import _models
from attnjit.torch._patching import origins, structure
from attnjit.torch._recognition import Differs
from attnjit.torch._recognition.code import CONTAINERS, Code, are_equal, frozen, refill, text_of

_PYTORCHS = frozenset(vars(nn.Module())) - {"training"}
_WATCHED = "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"
_watched_in = operator.itemgetter(*_WATCHED)
_QUICK_KINDS = frozenset((type(None), bool, int, float, str, tuple))
_MOST_FORMS = 8  # each costs a probe

_texts: dict[Hashable, str] = {}
_codes: dict[Hashable, tuple[Code, list[Any]]] = {}


def _code(roots: list[Any]) -> Code:
    """The blocks of a stack share one."""
    distinct = {id(root): root for root in roots}
    key = tuple(distinct)
    if key not in _codes or not _codes[key][0].is_current():
        _codes[key] = Code(distinct.values()), roots  # which keeps their ids taken
    return _codes[key][0]


def _settings(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _PYTORCHS}


def copy_of_attributes(module: nn.Module) -> dict[str, Any]:
    """It shares no container that a `State` watches."""
    attributes = vars(module)
    return attributes | frozen(_settings(module)) | {n: attributes[n].copy() for n in _WATCHED}


class State:
    """The attributes of some modules, in lists that compare quickly. It keeps no owner alive."""

    def __init__(self, modules: list[nn.Module]) -> None:
        attributes = list(map(vars, modules))
        holders = list(itertools.chain.from_iterable(map(_watched_in, attributes)))
        self._empty = list(itertools.filterfalse(None, holders))
        self._dicts = [*attributes, *filter(None, holders)]
        self._copies = list(map(dict, self._dicts))
        values = (own[name] for own in attributes for name in own.keys() - _PYTORCHS)
        self._containers = [value for value in values if isinstance(value, CONTAINERS)]
        self._contents = frozen(self._containers)

    def is_current(self) -> bool:
        return (
            not any(self._empty)
            and are_equal(self._dicts, self._copies)
            and are_equal(self._containers, self._contents)
        )

    def restore(self) -> None:
        for holder in *self._empty, *self._dicts:
            holder.clear()
        for holder, before in zip(self._dicts, self._copies, strict=True):
            holder.update(before)
        for container, before in zip(self._containers, self._contents, strict=True):
            refill(container, before)


def _text(module: nn.Module, found: list[Any]) -> str:
    """Thousands of modules have a few dozen texts between them."""
    settings = _settings(module)
    weights = [(n, p is None or (p.shape, p.dtype)) for n, p in module._parameters.items()]
    form = type(module).__name__, *module._modules, *weights
    kinds = tuple(map(type, settings.values()))
    if not _QUICK_KINDS.issuperset(kinds):
        return f"{form}{text_of(settings, found)}"
    # A tuple may hold anything, and 1 equals both 1.0 and True, which its text tells apart.
    key = form, repr(settings)
    if key not in _texts:
        inside: list[Any] = []
        text = f"{form}{text_of(settings, inside)}"
        found += inside
        if inside:
            return text
        _texts[key] = text
    return _texts[key]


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
        everything = structure.modules_of(owner)
        self.modules = everything[1:]
        refuse_foreign_owner(owner, stock)
        _refuse_foreign_modules(owner, self.modules)
        for cls in {type(module) for module in everything if module.training}:
            if "training" in origins.reach(cls).names:
                raise Differs("it is in training mode, which may switch dropout on")
        self._classes = list(map(type, self.modules))
        self._reaches = [origins.reach(cls) for cls in dict.fromkeys(self._classes)]
        roots = [stock, ours, type(owner), *self._classes]
        texts = [_text(module, roots) for module in everything]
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
