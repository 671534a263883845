"""Pyro's own modules and autoguides as an entry's model and guide."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyro
from pyro import poutine
from pyro.nn import PyroModule
from torch import nn

from ..data import InputError
from ..inference.sharing import Growth, is_outside
from ..tasks import Task


def own_parameters() -> Any:
    """A context in which a ``PyroModule`` leaves the global store alone. There, two runs of one
    entry would share their weights."""
    return pyro.settings.context(module_local_params=True)


def adopt(model: nn.Module, guide: nn.Module, task: Task) -> None:
    """Make their parameters their own wherever they are called, and make any that are lazy."""
    if _has_pyro_modules(model) or _has_pyro_modules(guide):
        # Both, since a GuideMessenger has no hooks, and reads its parameters while the model runs.
        for program in dict.fromkeys([model, guide]):
            _around(program, own_parameters)
    if _has_pyro_modules(guide):
        _set_up(model, guide, task)


def _has_pyro_modules(program: nn.Module) -> bool:
    return any(isinstance(part, PyroModule) for part in program.modules())


def _set_up(model: nn.Module, guide: nn.Module, task: Task) -> None:
    """An autoguide makes its parameters at its first call. That is on made-up rows, since a saved
    run has no others, and with the examples' sites hidden, since it cannot serve every batch."""
    try:
        batches = {copies: task.made_up(2 * copies) for copies in (1, 2)}
        plates = Growth.of(lambda copies: model(batches[copies])).plates()

        def is_local(site: Any) -> bool:
            return site["type"] == "sample" and not is_outside(site, plates)

        with _hooked(model, partial(poutine.block, hide_fn=is_local)):
            guide(batches[1])
    except (ValueError, RuntimeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The guide cannot make its parameters on made-up rows with no labels: {cause} An "
            "autoguide serves the continuous latents outside the examples' plate."
        ) from error


def _around(program: nn.Module, context: Any) -> list[Any]:
    """Each call of the program runs in a new ``context()``, until the hooks are removed."""
    entered: list[ExitStack] = []

    def enter(*_: object) -> None:
        entered.append(ExitStack())
        entered[-1].enter_context(context())

    return [
        program.register_forward_pre_hook(enter),
        program.register_forward_hook(lambda *_: entered.pop().close(), always_call=True),
    ]


@contextmanager
def _hooked(program: nn.Module, context: Any) -> Iterator[None]:
    hooks = _around(program, context)
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
