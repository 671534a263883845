"""Which of a model's PEFT adapters are active.

Pyro scores a site after its program has ended, when ``disable_adapter`` or ``set_adapter`` has
been undone. A distribution therefore keeps the state in which it was built.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# PEFT's own attributes. It disables prompt tuning by replacing the model's `forward`.
_OFF = "_disable_adapters", "_adapters_disabled"
_STATE = {*_OFF, "_active_adapter", "active_adapter", "forward"}


class Adapters:
    def __init__(self, model: Any) -> None:
        modules = list(model.modules()) if hasattr(model, "peft_config") else []
        self.state = [(x, name, vars(x)[name]) for x in modules for name in _STATE & {*vars(x)}]
        self.trained = [x for x in model.parameters() if x.requires_grad] if modules else []

    @contextmanager
    def restored(self) -> Iterator[None]:
        changes = [(x, name, then, vars(x)[name]) for x, name, then in self.state]
        changes = [(x, name, then, now) for x, name, then, now in changes if then != now]
        if any(name in _OFF and now for _, name, _, now in changes):
            raise RuntimeError(
                "This LanguageModel was built with the model's adapters on, and they are off. "
                "For the model without them, build another while they are off."
            )
        for weight in self.trained if changes else ():
            weight.requires_grad_()  # `set_adapter` freezes the others, even for a backward pass.
        for module, name, then, _ in changes:
            vars(module)[name] = then
        try:
            yield
        finally:
            for module, name, _, now in changes:
                vars(module)[name] = now
