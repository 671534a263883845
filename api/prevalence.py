"""Each topic's mean share within groups of texts, with an interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_TAIL = 0.025  # of a 95% interval


def prevalence(shares: np.ndarray, fits: np.ndarray, groups: Sequence[Any]) -> pd.DataFrame:
    """A row for each group and topic. Only the texts that fit some topic count.

    :param shares: ``[N, K]``.
    :param groups: each text's group, or None.
    """
    members: dict[Any, list[int]] = {}
    for row, group in enumerate(groups):
        if group is not None:
            members.setdefault(group, []).extend([row] * bool(fits[row]))
    parts = []
    for group in sorted(members, key=_order):
        share, low, high = _estimate(shares[members[group]])
        rows = {"topic": range(len(share)), "share": share, "low": low, "high": high}
        parts.append(pd.DataFrame({"group": [group] * len(share), **rows}))
    return pd.concat(parts, ignore_index=True)


def _order(group: Any) -> tuple[float, str]:
    """Periods in time, numbers by size even if a file spells them, and then names."""
    if isinstance(group, pd.Period):
        return group.ordinal, ""
    return np.nan_to_num(pd.to_numeric(group, "coerce"), nan=np.inf), str(group).casefold()


def _estimate(shares: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean, and Wilson's interval at the effective number of texts (Kish, 1965).

    Shares between 0 and 1 vary less than whole texts would, so each counts as more than one. A few
    texts may agree by chance, so a topic's shares are taken to vary at least as all topics' do, and
    that estimate starts from two whole texts.
    """
    from scipy.stats import norm  # It is slow to import.

    if not (count := len(shares)):
        return (np.full(shares.shape[1], np.nan),) * 3
    mean, z = shares.mean(0), norm.ppf(1 - _TAIL)
    most = (mean * (1 - mean)).clip(1e-12)
    spread = np.maximum(shares.var(0) / most, shares.var(0).sum() / most.sum()).clip(0, 1)
    size = count * (count + 2) / (count * spread + 2)
    middle = (mean + z**2 / (2 * size)) / (1 + z**2 / size)
    half = z * np.sqrt(most / size + (z / (2 * size)) ** 2) / (1 + z**2 / size)
    return mean, (middle - half).clip(0, mean), (middle + half).clip(mean, 1)
