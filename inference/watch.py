from typing import Any

import torch

from ..data import InputError
from .sharing import Seen


class NonFiniteLoss(FloatingPointError, InputError):
    """Raised when the loss, a gradient or a weight becomes NaN or infinite during training."""


class Watch(Seen):
    """Records the sites that run under it, so that a non-finite loss can be traced to one."""

    @torch.no_grad()
    def culprit(self) -> str | None:
        """The first site with a NaN parameter or a non-finite log-probability."""
        for site in self.sites:
            if _holds_nan(site["fn"]):
                return site["name"]
            if site["value"] is not None:
                try:
                    wrong = ~site["fn"].log_prob(site["value"]).isfinite()
                except (RuntimeError, ValueError):  # That is a fault of another kind.
                    continue
                if (wrong if site["mask"] is None else wrong & site["mask"]).any():
                    return site["name"]
        return None


def _holds_nan(part: Any) -> bool:
    if isinstance(part, torch.distributions.Distribution):
        return any(map(_holds_nan, vars(part).values()))
    if isinstance(part, tuple):
        return any(map(_holds_nan, part))
    return isinstance(part, torch.Tensor) and bool(part.isnan().any())
