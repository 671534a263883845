"""Generates dialogue replies for prediction, chat and the tuning reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from pyro import poutine
from torch import Tensor, nn

from ...data.language.templates import value_of
from ...data.options import PerCall, Size, Weight
from ...data.vocabulary import END
from ...inference import TrainingOptions
from ...inference.traces import Site
from ...networks import Memory, Sequences
from ...tasks.dialogue import DialogueOptions, Dialogues
from ...tasks.language.conversation import Reply
from ...tasks.language.success import reward
from ...tasks.turns import Outlook, Turns
from ..entry import System
from .intentions import Policy, Speaker
from .steering import Steered
from .tracking import Tracking

_NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True, kw_only=True)
class ReplyOptions(DialogueOptions, TrainingOptions):
    untuned: PerCall[bool] = False  # leave out the tuning of the policy for success
    beam_size: PerCall[Size] = 5  # hypotheses kept when writing a reply
    length_bonus: Weight = 0.1  # nats that beam search adds for each word
    request_bonus: PerCall[Weight] = 4.0  # nats that beam search adds for a requested detail


class DialogueModel(nn.Module):
    tracking: Tracking
    policy: Policy
    speaker: Speaker

    def state(self, batch: Turns) -> tuple[Tensor, Memory | None]:
        raise NotImplementedError


Replying = System[ReplyOptions, Dialogues, DialogueModel]


class Past(NamedTuple):
    outlook: Outlook | None = None
    reply: str | None = None


def _templates(
    system: Replying,
    replies: Sequences,
    outlooks: Sequence[Outlook],
    rows: Sequence[int],
    fillable: bool = True,
) -> list[list[str]]:
    """Beam-searches delexicalised replies for ``rows`` of a flattened ``[K, B]`` batch."""
    config, task, _, _ = system
    first, again = torch.zeros(len(outlooks), len(task.words)), torch.zeros(len(task.words))
    for row, outlook in enumerate(outlooks):
        lacking = task.lexicalizer.lacking(outlook.entity, outlook.wish.constraints)
        miscounts = [word for n, word in enumerate(_NUMBERS, 2) if n != len(outlook.matches)]
        first[row, task.words.encode(map(value_of, outlook.focus.requests))] = config.request_bonus
        first[row, task.words.encode(miscounts + lacking * fillable)] = -torch.inf
    first[:, task.unspoken] = -torch.inf
    again[task.words.encode(map(value_of, task.domain.requestable))] = -torch.inf
    chosen = torch.tensor(rows)
    parts = (part.to(config.device) for part in (chosen, first[chosen % len(outlooks)], again))
    best, _ = Steered(replies, *parts).beam_search(config.beam_size, config.length_bonus)
    return [[task.words.symbols[i] for i in ids if i != END] for ids in best[0].tolist()]


def _respond(
    system: Replying, pasts: Sequence[Past], texts: Sequence[str], count: int
) -> list[tuple[Reply, Past]]:
    """Answers one turn of several dialogues, under the ``count`` most probable intentions."""
    config, task, model, _ = system
    turns = [task.turn(text, past.reply) for text, past in zip(texts, pasts, strict=True)]
    outlooks = model.tracking.outlooks(task.collate(turns), [past.outlook for past in pasts])
    batch = task.collate([replace(t, outlook=o) for t, o in zip(turns, outlooks, strict=True)])
    state, memory = model.state(batch)
    policy = model.policy(state, tuned=not config.untuned).softmax(-1)
    probs, intentions = policy.topk(min(count, config.intentions))
    replying = model.speaker(intentions.T, state, memory)
    said = _templates(system, replying, outlooks, range(intentions.numel()))
    # With no entity, decode again without constraints to see if the reply would have given facts.
    idle = [i for i in range(len(said)) if outlooks[i % len(outlooks)].entity is None]
    unconstrained = _templates(system, replying, outlooks, idle, fillable=False) if idle else []
    facts = set(map(value_of, [task.domain.key, *task.domain.requestable]))
    gave_facts = {
        i for i, tokens in zip(idle, unconstrained, strict=True) if facts.intersection(tokens)
    }
    results = []
    for row, (turn, past, outlook) in enumerate(zip(turns, pasts, outlooks, strict=True)):
        focus, constraints, heard = outlook.focus, outlook.wish.constraints, turn.reference
        entity, earlier = focus.entity, past.outlook.wish.constraints if past.outlook else {}
        known = constraints, list(focus.requests), len(focus.matches), entity and dict(entity)
        asks = bool(focus.requests or heard.asked or heard.searches or constraints != earlier)
        replies: tuple[Reply, ...] = ()
        places = range(row, len(said), len(outlooks))
        for i, z, p in zip(places, intentions[row].tolist(), probs[row].tolist(), strict=True):
            tokens, text, fixed = task.check(
                said[i], focus, constraints, heard.asked, asks or i in gave_facts
            )
            cut = not fixed and len(said[i]) == replying.event_shape[0]
            replies += (Reply(text, " ".join(tokens), z, p, *known, fixed, cut),)
        results.append((replace(replies[0], likeliest=replies), Past(outlook, replies[0].text)))
    return results


def chat(system: Replying, past: Past | None, text: str, count: int) -> tuple[Reply, Past]:
    return _respond(system, [past or Past()], [text], count)[0]


def predict(system: Replying, batch: Turns) -> list[list[Reply]]:
    """Each turn follows the recorded reply to the turn before or, failing that, the model's own."""
    scripts = [dialogue.said for dialogue in batch.dialogues]
    pasts, replies = [Past()] * len(scripts), [list[Reply]() for _ in scripts]
    for position in range(max(map(len, scripts))):
        rows = [row for row, script in enumerate(scripts) if position < len(script)]
        texts = [scripts[row][position][0] for row in rows]
        answers = _respond(system, [pasts[row] for row in rows], texts, 1)
        for row, (reply, past) in zip(rows, answers, strict=True):
            replies[row].append(reply)
            pasts[row] = past._replace(reply=scripts[row][position][1] or past.reply)
    return replies


class Rewards:
    """The reward for the reply that each sampled intention leads to, ``[samples, B]``.

    Only the policy is being trained, so rewards are cached by turn and intention.
    """

    def __init__(self, system: Replying) -> None:
        self.system, self.known = system, dict[tuple[int, int, int], float]()

    def __call__(self, trace: poutine.Trace, batch: Turns) -> Tensor:
        sites: Site = trace.nodes
        _, task, model, _ = self.system
        drawn = sites["intention"]["value"]
        turns = [*batch.turns] * len(drawn)
        pairs = zip(turns, drawn.flatten().tolist(), strict=True)
        keys = [(turn.dialogue, turn.position, intention) for turn, intention in pairs]
        if new := [*{key: row for row, key in enumerate(keys) if key not in self.known}.values()]:
            said = _templates(
                self.system, sites["reply"]["fn"], model.tracking.outlooks(batch), new
            )
            for row, tokens in zip(new, said, strict=True):
                self.known[keys[row]] = reward(turns[row], tokens, task.domain.key)
        return torch.tensor([self.known[key] for key in keys], device=drawn.device).view_as(drawn)
