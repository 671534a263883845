from collections.abc import Sequence
from statistics import fmean

from ...data.domain import Domain, meets
from ...data.language.templates import value_of
from ..metrics import share
from ..turns import Episode, Turn
from .bleu import bleu

BLEU_WEIGHT = 0.5  # beside success, in the reward and in the development score


def matched(episode: Episode, key: str) -> bool:
    """Whether the last entity that the replies name meets the goal's constraints."""
    goal, replies, entities = episode
    named = [e for reply, e in zip(replies, entities, strict=True) if e and value_of(key) in reply]
    return bool(named) and meets(named[-1], goal.constraints)


def succeeded(episode: Episode, key: str) -> bool:
    """Whether the dialogue matched and gave every requested detail of a matching entity."""
    goal, replies, entities = episode
    given = {
        detail
        for reply, entity in zip(replies, entities, strict=True)
        if entity and meets(entity, goal.constraints)
        for detail in entity
        if value_of(detail) in reply
    }
    return matched(episode, key) and given.issuperset(goal.requests)


def reward(turn: Turn, reply: Sequence[str], key: str) -> float:
    """The change in success if ``reply`` replaces the recorded one, plus half its sentence BLEU."""
    fluency = BLEU_WEIGHT * bleu([(reply, turn.tokens)], smoothing=1)
    if turn.episode is None:
        return fluency
    replies = list(turn.episode.replies)
    replies[turn.position] = reply
    changed = turn.episode._replace(replies=replies)
    return succeeded(changed, key) - succeeded(turn.episode, key) + fluency


def judge(
    episodes: Sequence[Episode], references: Sequence[Sequence[Sequence[str]]], domain: Domain
) -> dict[str, float]:
    pairs = [
        (reply, reference)
        for episode, recorded in zip(episodes, references, strict=True)
        for reply, reference in zip(episode.replies, recorded, strict=True)
        if reference
    ]
    wanted = [
        detail in episode.goal.requests
        for episode in episodes
        for reply in episode.replies
        for detail in domain.requestable
        if value_of(detail) in reply
    ]
    framed = [(["<s>", *a, "</s>"], ["<s>", *b, "</s>"]) for a, b in pairs]
    return {
        "success": fmean(succeeded(episode, domain.key) for episode in episodes),
        "match": fmean(matched(episode, domain.key) for episode in episodes),
        **({"bleu": bleu(pairs), "bleu_with_ends": bleu(framed)} if pairs else {}),
        "detail_precision": share(sum(wanted), len(wanted)),
    }
