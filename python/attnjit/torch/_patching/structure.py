"""Whether a module is still the layer that a replacement was written for.

A replacement skips the `forward` of a layer's submodules, and would so drop whatever a user has
done to them. Anything may change between two calls, so each call looks again.
"""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from attnjit import _models
from attnjit.torch._patching import origins

Submodules = Mapping[str, "Submodule"]
_EACH = "*"  # the only name in the `skips` of a list


@dataclasses.dataclass(frozen=True)
class Submodule:
    """What a submodule may be, if the layer has one of that name."""

    classes: tuple[str, ...]
    skips: Submodules = dataclasses.field(default_factory=dict)
    drops: bool = False
    """Whether it is dropout, which does nothing only outside training."""
    runs_all: bool = False
    """Whether it runs every submodule that it has, and so may have only those in `skips`."""

    def __post_init__(self) -> None:
        # The compiler of PyTorch 2.4 fails on a dictionary that it reaches through two objects.
        object.__setattr__(self, "skips", dict(self.skips))


def sequence(*items: Submodule) -> Submodule:
    skips = {str(index): item for index, item in enumerate(items)}
    return Submodule(("Sequential",), skips, runs_all=True)


def list_of(item: Submodule) -> Submodule:
    return Submodule(("ModuleList",), {_EACH: item})


LINEAR = Submodule(("Linear",))
NORM = Submodule(("LayerNorm",))
SIGMOID = Submodule(("Sigmoid",))
RELU = Submodule(("ReLU",))
SILU = Submodule(("SiLU",))

GLOBAL_HOOK = "a hook is registered for all modules"


def has_global_hook() -> bool:
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


@functools.cache
def _is_known(cls: type) -> bool:
    """Whether it is PyTorch's or einops', or has the source that its model's folder knows."""
    home = cls.__module__
    if not origins.is_library_class(cls, origins.package_of(home)):
        return False
    is_standard = home.startswith(("torch.nn.modules.", "einops."))
    return is_standard or _models.source_objection(home) is None


def _standard_name(cls: type) -> str:
    package = origins.package_of(cls.__module__)
    names = _models.model(package).standard_names if package in _models.PACKAGES else {}
    return names.get(cls.__name__, cls.__name__)


def _class_facts(cls: type, classes: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """Why the class cannot be skipped, and the methods that an instance must not override."""
    if _standard_name(cls) not in classes or not _is_known(cls):
        return f"it has a {cls.__module__}.{cls.__name__} in place of the model's {classes[0]}", ()
    return _facts_of(origins.reach(cls))


def _owner_facts(cls: type, method: str, stock: Any) -> tuple[str | None, tuple[str, ...]]:
    if not _is_known(cls):
        return f"{cls.__name__} is a subclass from elsewhere", ()
    return _facts_of(origins.reach(cls, method, stock))


def _facts_of(reach: origins.Reach) -> tuple[str | None, tuple[str, ...]]:
    return reach.replaced and f"something else has replaced {reach.replaced}", tuple(reach.methods)


# torch.compile takes these answers as they are at the time. See _precision.py.
for _function in (_class_facts, _owner_facts):
    vars(_function)["_dynamo_marked_constant"] = True


def _is_checkpointed(module: nn.Module) -> bool:
    """fairscale may wrap a block in a function that, with no gradients, only calls it."""
    forward = module.__dict__.get("forward")
    if not isinstance(forward, functools.partial) or not forward.args:
        return False
    wrapped, own = map(origins.unwrapped, (forward.args[0], type(module).forward))
    return wrapped is own and forward.func.__module__.startswith("fairscale.nn.checkpoint.")


def overridden(module: Any, methods: tuple[str, ...]) -> str | None:
    for name in methods:
        if name in module.__dict__ and not (name == "forward" and _is_checkpointed(module)):
            return f"something else has replaced {name} on one {type(module).__name__}"
    return None


def _hooked(module: Any) -> str | None:
    if module._forward_hooks or module._forward_pre_hooks:
        return f"a {type(module).__name__} in it has a hook"
    return None


def instance_objection(module: Any, methods: tuple[str, ...]) -> str | None:
    return _hooked(module) or overridden(module, methods)


def _by_name(owner: Any, skips: Submodules) -> Submodules:
    return dict.fromkeys(owner._modules, skips[_EACH]) if _EACH in skips else skips


def _first_difference(owner: Any, skips: Submodules) -> str | None:
    for name, submodule in _by_name(owner, skips).items():
        module = owner._modules.get(name)
        if module is None:
            if getattr(owner, name, None) is not None:
                return f"its {name} is not a module"
            continue
        reason, methods = _class_facts(type(module), submodule.classes)
        reason = reason or instance_objection(module, methods)
        if reason is None and submodule.drops and module.training:
            reason = "its dropout is switched on"
        if reason is None and submodule.runs_all and list(module._modules) != list(submodule.skips):
            reason = f"its {name} has other layers than the model's"
        if reason is None and submodule.skips:
            reason = _first_difference(module, submodule.skips)
        if reason is not None:
            return reason
    return None


def _skipped(owner: Any, skips: Submodules) -> Iterator[nn.Module]:
    for name, submodule in _by_name(owner, skips).items():
        if (module := owner._modules.get(name)) is not None:
            yield module
            yield from _skipped(module, submodule.skips)


_facts_in = operator.itemgetter("_forward_hooks", "_forward_pre_hooks", "_modules", "training")


class Snapshot:
    """All that a verdict on an owner's submodules rests on, in lists that compare quickly.

    It does not keep the owner alive.
    """

    def __init__(self, owner: nn.Module, modules: Iterable[nn.Module], skips: Submodules) -> None:
        self.modules = list(modules)
        self._skips, self._children = skips, dict(owner._modules)
        self._classes = list(map(type, self.modules))
        reaches = {cls: origins.reach(cls) for cls in dict.fromkeys(self._classes)}
        self._reaches = list(reaches.values())
        self._attributes = list(map(vars, self.modules))
        self._facts: list[Any] = [({}, {}, dict(m._modules), m.training) for m in self.modules]
        places = [(vars(m), name) for m in self.modules for name in reaches[type(m)].methods]
        self._places = [place[0] for place in places], [place[1] for place in places]
        self._overrides = list(map(dict.get, *self._places))

    def holds(self, owner: nn.Module, skips: Submodules) -> bool:
        return (
            skips is self._skips
            and owner._modules == self._children
            and list(map(_facts_in, self._attributes)) == self._facts
            and list(map(type, self.modules)) == self._classes
            and list(map(dict.get, *self._places)) == self._overrides
            and all(map(origins.Reach.is_current, self._reaches))
        )


# Of the modules that have met no objection.
_layers: "weakref.WeakKeyDictionary[Any, dict[int, Snapshot]]" = weakref.WeakKeyDictionary()
_trees: "weakref.WeakKeyDictionary[Any, Snapshot]" = weakref.WeakKeyDictionary()


def skips_objection(owner: Any, skips: Submodules) -> str | None:
    if not skips:
        return None
    if has_global_hook():
        return GLOBAL_HOOK
    if torch.compiler.is_compiling():
        return _first_difference(owner, skips)
    snapshot = _layers.get(owner, {}).get(id(skips))
    if snapshot is None or not snapshot.holds(owner, skips):
        if reason := _first_difference(owner, skips):
            return reason
        _layers.setdefault(owner, {})[id(skips)] = Snapshot(owner, _skipped(owner, skips), skips)
    return None


def objection(module: Any, method: str, stock: Any, skips: Submodules) -> str | None:
    """Why a replacement cannot stand for the method `stock`, which skips these submodules."""
    reason, methods = _owner_facts(type(module), method, stock)
    return reason or overridden(module, methods) or skips_objection(module, skips)


def modules_of(owner: nn.Module) -> list[nn.Module]:
    """Itself first, and each once. `Module.modules` is slower, since it makes their names."""
    found, seen = [owner], {id(owner), id(None)}
    for module in found:
        for child in module._modules.values():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def has_hooks_inside(owner: nn.Module) -> bool:
    return has_global_hook() or any(map(_hooked, modules_of(owner)[1:]))


def _foreign_code(module: nn.Module) -> str | None:
    cls: Any = type(module)
    if not _is_known(cls):
        return f"it has a {cls.__module__}.{cls.__name__}, which attnjit does not know"
    reach = origins.reach(cls)
    if module.training and "training" in reach.names:
        return f"a {cls.__name__} in it is in training mode, which may switch dropout on"
    reason, methods = _facts_of(reach)
    return reason or instance_objection(module, methods)


def examine_tree(owner: nn.Module, skips: Submodules) -> Snapshot | str:
    """For a replacement that calls none of a module's submodules as often as the module does.

    Gives a reason against it, or a snapshot that is the same object until something changes.
    """
    if reason := (GLOBAL_HOOK if has_global_hook() else _foreign_code(owner)):
        return reason
    snapshot = _trees.get(owner)
    if snapshot is None or not snapshot.holds(owner, skips):
        modules = modules_of(owner)[1:]
        reason = next(filter(None, map(_foreign_code, modules)), None)
        if reason := reason or _first_difference(owner, skips):
            return reason
        snapshot = _trees[owner] = Snapshot(owner, modules, skips)
    return snapshot
