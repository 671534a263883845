from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import pyro
from torch import nn

from .traces import Program

_NAMES: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


def register(model: nn.Module, guide: nn.Module) -> tuple[Program, Program]:
    """Return versions of the model and guide that ``pyro.infer.SVI`` can train.

        svi = SVI(*register(model, guide), Adam({"lr": 0.001}), Trace_ELBO())

    SVI trains only what is in Pyro's parameter store, so each is wrapped in ``pyro.module``.
    """
    return _registered(model), _registered(guide)


def _registered(module: nn.Module) -> Program:
    name = _NAMES.setdefault(module, f"{type(module).__name__}-{uuid4().hex[:12]}")

    def program(*args: Any, **kwargs: Any) -> Any:
        return pyro.module(name, module)(*args, **kwargs)

    return program
