import math
from collections.abc import Iterable

_COVERED = 0.95  # The longest few would cost far more than they teach.


def covering(lengths: Iterable[int], least: int) -> int:
    """The 95th percentile of ``lengths``, or ``least`` if that is larger."""
    ascending = sorted(lengths)
    return max([least, *ascending[: math.ceil(_COVERED * len(ascending))]])
