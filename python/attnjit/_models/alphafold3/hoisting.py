"""Moves what no step changes out of a sampler's loop, which XLA does not do."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax import Array
from jax.extend import core


def hoisted(function: Callable[..., Array], *examples: Any) -> Callable[..., Array]:
    """Computes now all of `function` that follows from what it closes over, and gives the rest.

    The result takes arrays with the shapes and dtypes of `examples`.
    """
    traced = jax.make_jaxpr(function)(*examples)
    whole = traced.jaxpr
    changing = set(whole.invars)
    once, each_time = [], []
    for equation in whole.eqns:
        # --verify asks the host in each step whether it still wants that step's arrays.
        must_stay = equation.effects or equation.primitive.name == "pure_callback"
        if must_stay or changing.intersection(_variables(equation.invars)):
            changing.update(equation.outvars)
            each_time.append(equation)
        else:
            once.append(equation)
    read = [atom for equation in each_time for atom in equation.invars] + list(whole.outvars)
    held = [variable for variable in dict.fromkeys(_variables(read)) if variable not in changing]

    def part(equations: list[Any], inputs: list[Any], outputs: list[Any]) -> Any:
        effects = {effect for equation in equations for effect in equation.effects}
        names = whole.debug_info._replace(arg_names=None, result_paths=None)
        jaxpr = core.Jaxpr([], inputs, outputs, equations, effects, names)
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))

    values = part(once, whole.constvars, held)(*traced.consts)
    rest = part(each_time, [*held, *whole.invars], whole.outvars)
    return lambda *arrays: rest(*values, *arrays)[0]


def _variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if isinstance(atom, core.Var)]
