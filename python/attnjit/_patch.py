"""Switches installed models over to attnjit."""

import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable

from attnjit import _ledger, _models, _parts
from attnjit._library import Precision, precision_code


@dataclasses.dataclass(frozen=True)
class Patch:
    """What `patch` replaced. As a context manager, it undoes the patch on exit."""

    replaced: tuple[str, ...]
    undo: Callable[[], None] = dataclasses.field(repr=False)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch_model(name: str, precision: Precision | None = None, verify: bool = False) -> Patch:
    """Patches a model as it is imported, and warns at once of layers that it must keep."""
    done, kept = _patch_model(name, precision, verify, _parts.kept_by_variable())
    # A job's workers import the model again, and inherit the variable.
    if kept and os.environ.get(variable := f"_ATTNJIT_WARNED_{name}") != repr(kept):
        os.environ[variable] = repr(kept)
        for part, reason in kept.items():
            message = f"attnjit will keep {_models.model(name).title}'s own {part}: {reason}"
            _ledger.warn_once(f"{name} {part}", message)
    return done


def _patch_model(
    name: str, precision: Precision | None, verify: bool, keep: frozenset[str]
) -> tuple[Patch, dict[str, str]]:
    """Also gives the parts that have to be kept, with the reasons."""
    precision_code("full" if precision is None else precision)
    for variable, value in _models.model(name).environment.items():
        os.environ.setdefault(variable, value)
    trunk = _models.module(name, "trunk")  # imports its framework
    replacements = trunk.REPLACEMENTS
    if importlib.util.find_spec(f"{_models.__name__}.{name}.denoiser"):
        replacements += _models.module(name, "denoiser").REPLACEMENTS
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        _ledger.entries.versions[name] = importlib.metadata.version(name)
    with contextlib.ExitStack() as undo:
        if _models.model(name).framework == "jax":
            from attnjit.jax._patching.install import Settings, install

            replaced, kept = install(replacements, Settings(name, precision, verify, keep), undo)
        else:
            from attnjit.torch._patching import install as in_torch
            from attnjit.torch._patching import replacement

            settings = replacement.Settings(precision, verify, keep, trunk.with_usable_kernels)
            replaced, kept = in_torch.install(replacements, settings, undo)
        return Patch(tuple(replaced), undo.pop_all().close), kept


def _is_installed(name: str) -> bool:
    spec, model = importlib.util.find_spec(name), _models.model(name)
    if spec is None or spec.origin is None:  # as for a mere folder of that name
        return False
    # A package that is more than a model, or another one of that name, is not imported for nothing.
    return not model.waits_for_import or any(trigger in sys.modules for trigger in model.triggers)


def patch(
    *, precision: Precision | None = None, keep: str | Iterable[str] = (), quiet: bool = False
) -> Patch:
    """Sends each installed model that attnjit knows to attnjit, if it is already built too.

    `precision` is that of float32 calls. By default it is "tf32" whenever the model has asked
    its framework for TF32, and else "full". Calls for which the model asks for high precision take
    that default in place of "bf16". `keep` names parts that stay the model's own, beside those in
    ATTNJIT_KEEP. Unless `quiet`, says on stderr what was replaced and what was not.
    """
    precision_code("full" if precision is None else precision)
    kept_parts = _parts.parse(keep) | _parts.kept_by_variable()
    undo, lines, failures = contextlib.ExitStack(), [], []
    replaced: list[str] = []
    for name in filter(_is_installed, _models.PACKAGES):
        title = _models.model(name).title
        try:
            done, kept = _patch_model(name, precision, False, kept_parts)
        except Exception as error:  # one broken package must not cost another its patch
            failures.append(f"{title} cannot be imported: {error}")
            continue
        replaced += undo.enter_context(done).replaced
        classes = dict.fromkeys(method.split(".")[-2] for method in done.replaced)
        lines.append(f"replaced {title}'s {', '.join(classes) or 'nothing'}")
        lines += (f"kept {title}'s own {part}: {reason}" for part, reason in kept.items())
    if not lines:
        needs = f"attnjit.patch() needs a working package of {' or '.join(_models.PACKAGES)}"
        raise ImportError(f"{needs}: {'; '.join(failures) or 'none is installed'}")
    if not quiet:
        for line in lines + failures:
            print(f"attnjit: {line}", file=sys.stderr)
    return Patch(tuple(replaced), undo.close)
