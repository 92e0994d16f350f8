"""Whether a module is still the layer that a replacement was written for.

A replacement skips the `forward` of a layer's submodules, and would so drop whatever a user has
done to them. Anything may change between two calls, so each call asks again.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

from attnjit import _models
from attnjit.torch._patching import origins

Submodules = Mapping[str, "Submodule"]


@dataclasses.dataclass(frozen=True)
class Submodule:
    """What a submodule may be, if the layer has one of that name."""

    classes: tuple[str, ...]
    skips: Submodules = dataclasses.field(default_factory=dict)
    drops: bool = False
    """Whether it is dropout, which does nothing only outside training."""


LINEAR = Submodule(("Linear",))
NORM = Submodule(("LayerNorm",))
SIGMOID = Submodule(("Sigmoid",))
SILU = Submodule(("SiLU",))

_GLOBAL_HOOK = "a hook is registered for all modules"


def _has_global_hook() -> bool:
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


@functools.cache
def _is_known(cls: type) -> bool:
    """Whether it is PyTorch's, or its source is what the replacements were written against."""
    home = cls.__module__
    if not origins.is_library_class(cls, origins.package_of(home)):
        return False
    return home.startswith("torch.nn.modules.") or _models.source_objection(home) is None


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


def _overridden(module: Any, methods: tuple[str, ...]) -> str | None:
    for name in methods:
        if name in module.__dict__:
            return f"something else has replaced {name} on one {type(module).__name__}"
    return None


def _hooked(module: Any) -> str | None:
    if module._forward_hooks or module._forward_pre_hooks:
        return f"a {type(module).__name__} in it has a hook"
    return None


def skips_objection(owner: Any, skips: Submodules) -> str | None:
    if skips and _has_global_hook():
        return _GLOBAL_HOOK
    for name, submodule in skips.items():
        module = owner._modules.get(name)
        if module is None:
            if getattr(owner, name, None) is not None:
                return f"its {name} is not a module"
            continue
        reason, methods = _class_facts(type(module), submodule.classes)
        reason = reason or _hooked(module) or _overridden(module, methods)
        if reason is None and submodule.drops and module.training:
            reason = "its dropout is switched on"
        if reason is None and submodule.skips:
            reason = skips_objection(module, submodule.skips)
        if reason is not None:
            return reason
    return None


def objection(module: Any, method: str, stock: Any, skips: Submodules) -> str | None:
    """Why a replacement cannot stand for the method `stock`, which skips these submodules."""
    reason, methods = _owner_facts(type(module), method, stock)
    return reason or _overridden(module, methods) or skips_objection(module, skips)


def has_hooks_inside(owner: nn.Module) -> bool:
    return _has_global_hook() or any(_hooked(m) for m in owner.modules() if m is not owner)


def _is_checkpointed(module: nn.Module) -> bool:
    """fairscale may wrap a block in a function that, with no gradients, only calls them."""
    forward = module.__dict__.get("forward")
    if not isinstance(forward, functools.partial) or not forward.args:
        return False
    wrapped, own = map(origins.unwrapped, (forward.args[0], type(module).forward))
    return wrapped is own and forward.func.__module__.startswith("fairscale.nn.checkpoint.")


def tree_objection(owner: nn.Module, package: str) -> str | None:
    """Names any code that runs with the module, or inside it, and is not the package's own."""
    if _has_global_hook():
        return _GLOBAL_HOOK
    for module in owner.modules():
        cls: Any = type(module)
        if not origins.is_library_class(cls, package):
            return f"it has a {cls.__module__}.{cls.__name__}, which is not the model's own"
        reason, methods = _facts_of(origins.reach(cls))
        if _is_checkpointed(module):
            methods = tuple(name for name in methods if name != "forward")
        if reason := reason or _hooked(module) or _overridden(module, methods):
            return reason
    return None
