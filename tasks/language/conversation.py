import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...data import InputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    text: str
    template: str  # the text with its placeholders
    intention: int
    probability: float  # the policy's probability of that intention
    constraints: dict[str, str]  # the trackers' likeliest value of each slot spoken of so far
    requests: list[str]  # the details that they take this turn to ask for
    matches: int  # how many entities have the name that was given, or else meet the constraints
    entity: dict[str, str] | None  # the match whose facts fill the template
    fixed: bool = False  # whether a fixed sentence stands in for the decoder's reply
    truncated: bool = False  # whether the decoder stopped at its limit of length
    likeliest: tuple["Reply", ...] = field(default=(), repr=False)  # by intention, best first

    def __str__(self) -> str:
        return self.text


# Maps (state or None, user's text, number of intentions) to (reply, next state).
Responder = Callable[[Any, str, int], tuple[Reply, Any]]


class Conversation:
    """What ``run.chat()`` returns.

    :ivar history: each turn so far, as the user's text and the ``Reply``.
    """

    def __init__(self, respond: Responder) -> None:
        self._respond = respond
        self._memory: Any = None
        self.history: list[tuple[str, Reply]] = []

    def say(self, text: str, *, intentions: int = 1) -> Reply:
        """Returns the best reply. Its ``likeliest`` has the replies of the top ``intentions``."""
        if not isinstance(text, str):
            raise InputError(f"text is a {type(text).__name__}. Give what the user says, a string.")
        if not isinstance(intentions, int) or intentions < 1:
            raise InputError(f"intentions (--intentions) is {intentions!r}; give 1 or more.")
        reply, self._memory = self._respond(self._memory, text, intentions)
        if reply.truncated:
            _log.warning("The reply stops at the limit of its length.")
        self.history.append((text, reply))
        return reply

    def reset(self) -> None:
        """Forget the dialogue, and start another."""
        self._memory, self.history = None, []
