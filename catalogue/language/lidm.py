import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyro
import torch
from pyro.distributions import Bernoulli, Categorical
from torch import Tensor, nn

from ...data.options import Count, Positive, Rate, Scale, Size, Weight
from ...inference import (
    Budget,
    Enumerated,
    FromPrior,
    Group,
    KLControl,
    LearnedBaseline,
    LeaveOneOut,
    Objective,
    Phase,
    Schedule,
    Stream,
)
from ...inference.rewards import ExpectedReward
from ...networks import AttentionalDecoder, Encoder, LSTMEncoder, Memory, WordEmbedding
from ...networks.layers import Dropout
from ...networks.sequences import padded
from ...tasks import EncoderOptions
from ...tasks.base import Examples
from ...tasks.dialogue import Dialogues
from ...tasks.turns import Turns
from ..abilities import Dialogue, UnlabelledText
from ..entry import Entry, System
from ..estimators import score_function
from .intentions import Policy, SignalGuess, Speaker
from .replying import DialogueModel, ReplyOptions, Rewards, chat, predict
from .tracking import TrackedTurns, Tracking

_TUNING_SAMPLES = 16
_SITUATION_SCALE = 3  # Otherwise the encoder's many features would drown the situation's few.


@dataclass(frozen=True, kw_only=True)
class Config(ReplyOptions, EncoderOptions):
    estimator: Literal["score", "enumerate"] = "score"  # gradient estimator for latent intentions
    # The score function's baseline; "both" is a running mean plus a learned network.
    baseline: Literal["both", "constant", "leave-one-out", "none"] = "both"
    samples: Size = 1  # intentions drawn for each turn by the score function
    kl_weight: Weight = 0.1  # weight of the KL between guide and policy
    unlabeled_weight: Scale = 1.0  # weight of an unclustered turn, relative to a clustered one
    attention: Literal["copy", "read", "none"] = "copy"  # the decoder's use of the user's words
    hidden_size: Size = 64  # width of the networks
    dropout: Rate = 0.3  # dropout in every network
    batch_size: Count = 32  # an update has about twice this many turns, clustered or not
    learning_rate: Positive = 0.004  # Adam's learning rate
    average: Rate = 0.98  # each phase ends on a running average that decays at this rate


class Trackers(Tracking):
    def story(self, batch: Turns) -> None:
        """The Pyro model that trains the trackers on annotated dialogues."""
        values, flags = self.trackers(*batch.heard())
        with pyro.plate("turns", len(batch), dim=-1):
            pyro.sample("values", Categorical(logits=values).to_event(1), obs=batch.values)
            pyro.sample("flags", Bernoulli(logits=flags).to_event(1), obs=batch.flags)


class LatentIntentionModel(DialogueModel):
    """Latent intention dialogue model (Wen et al., 2017).

    situation = the frozen trackers' beliefs, and the number of database matches in six bins
    state     = BiLSTM(user's turn), situation
    intention ~ Categorical(policy(state))                [..., B], observed in clustered turns
    reply     ~ decoder(intention, state gated by it)     [..., B, N], with placeholders

    Replies with the same content words form a cluster, and each large cluster is one intention.

    Departures: the decoder attends to the user's words and may copy them. A short phase trains on
    the clustered turns first. After it, the other turns have the weight 1, not 0.1. Clusters use
    stems, not lemmas. All slots' trackers share their CNNs, and carry a belief to the next turn by
    a linear term. Policy tuning draws several intentions for each turn, with a leave-one-out
    baseline. Beam search rewards giving a requested detail, and forbids placeholders that cannot be
    filled. We also add three rules. A value that the user states explicitly overrides the trackers.
    The database can be queried by name. A reply that conflicts with the database is replaced by a
    fixed sentence.
    """

    tracking: Trackers

    def __init__(
        self,
        tracking: Trackers,
        encoder: Encoder,
        policy: Policy,
        speaker: Speaker,
        dropout: float,
        attends: bool,
    ) -> None:
        super().__init__()
        self.tracking, self.encoder, self.attends = tracking, encoder, attends
        self.policy, self.speaker, self.dropout = policy, speaker, Dropout(dropout)

    def state(self, batch: Turns) -> tuple[Tensor, Memory | None]:
        """The dialogue state ``[B, size]``, and the user's words if the decoder attends to them."""
        words, pooled = self.encoder(batch.text)
        state = torch.cat([self.dropout(pooled), _SITUATION_SCALE * self.tracking(batch)], -1)
        return state, Memory(words, batch.text.real, batch.text.ids) if self.attends else None

    def forward(self, batch: Turns) -> Tensor:
        state, memory = self.state(batch)
        reply, length = batch.reply, self.speaker.decoder.length
        recorded = padded(reply.ids, reply.real, length) if batch.answered else None
        with pyro.plate("turns", len(batch), dim=-1):
            policy = Categorical(logits=self.policy(state))
            intention = pyro.sample("intention", policy, obs=batch.intention)
            return pyro.sample("reply", self.speaker(intention, state, memory), obs=recorded)


class IntentionGuide(nn.Module):
    """q(intention | situation, user's turn, reply), with an encoder of its own for each text.

    In a clustered turn the intention is observed, and the factor ``log q(intention)`` trains q.
    """

    def __init__(self, situate: Tracking, user: Encoder, reply: Encoder, intentions: int) -> None:
        super().__init__()
        self.situate, self.user, self.reply = situate, user, reply
        self.logits = nn.Sequential(
            nn.Linear(situate.size + user.size + reply.size, reply.size),
            nn.Tanh(),
            nn.Linear(reply.size, intentions),
        )

    def posterior(self, batch: Turns) -> Categorical:
        parts = self.situate(batch), self.user.pool(batch.text), self.reply.pool(batch.reply)
        return Categorical(logits=self.logits(torch.cat(parts, -1)))

    def forward(self, batch: Turns) -> None:
        posterior = self.posterior(batch)
        with pyro.plate("turns", len(batch), dim=-1):
            if batch.intention is None:
                pyro.sample("intention", posterior)
            else:
                pyro.factor("classifier", -posterior.log_prob(batch.intention), has_rsample=True)


Built = System[Config, Dialogues, LatentIntentionModel, IntentionGuide]


def build(config: Config, task: Dialogues) -> tuple[LatentIntentionModel, IntentionGuide]:
    size, dropout, attends = config.hidden_size, config.dropout, config.attention != "none"

    def encoder() -> Encoder:
        return LSTMEncoder(
            WordEmbedding(task.words, size, dropout, rarity=0.5, pretrained=task.pretrained),
            math.ceil(size / 2),
        )

    tracking, user = Trackers(task, size, dropout), encoder()
    state_size = user.size + tracking.size
    decoder = AttentionalDecoder(
        task.words,
        size,
        task.schema["length"],
        dropout,
        condition_size=2 * size,
        memory_size=user.size * attends,
        copying="any" if config.attention == "copy" else "none",
    )
    policy = Policy(state_size, size, config.intentions)
    speaker = Speaker(decoder, state_size, config.intentions)
    twice = 1 - (1 - dropout) ** 2  # Dropout applied twice makes replies rely more on the beliefs.
    return (
        LatentIntentionModel(tracking, user, policy, speaker, twice, attends),
        IntentionGuide(tracking, encoder(), encoder(), config.intentions),
    )


def _bound(system: Built) -> Objective:
    config, task, model, _ = system
    kl = [KLControl(("intention",), end=config.kl_weight)]
    if config.estimator == "enumerate":
        return Enumerated(kl=kl)
    guess = SignalGuess(len(task.words), model.tracking.size)
    both = LearnedBaseline(guess, lambda batch: (model.tracking(batch), batch.reply))
    return score_function("intention", config, task, both, kl=kl)


def schedule(system: Built, annotated: Examples, others: Examples) -> Schedule:
    config, task, model, guide = system
    size, rate, tracking = config.batch_size, config.learning_rate, model.tracking
    turns, change = TrackedTurns(task, tracking, [*annotated, *others]), model.policy.change
    phase, warm_up = partial(Phase, ends_on_average=True), partial(Budget, epochs=3, warm_up=True)
    labels = [Stream(annotated, max(size // 4, 1), bucketed=False)]
    phases = [
        phase("trackers", FromPrior(tracking.story), labels, warm_up(600, time=0.15), ["trackers"])
    ]
    replying = partial(phase, groups=["networks"], frozen=[tracking, change])
    if turns.inside:  # Without this phase, the guide collapses onto one or two intentions.
        inside = [turns.stream(turns.inside, size)]
        phases += [replying("clusters", Enumerated(), inside, warm_up(300, time=0.1))]
    both = turns.shared(turns.inside, size)
    both += turns.shared(turns.outside, size, config.unlabeled_weight)
    phases += [replying("intentions", _bound(system), both, Budget(700, 10, time=0.55))]
    settled = nn.ModuleList([model.encoder, model.policy.learned, model.speaker, guide])
    if turns.outside and config.intentions > 1 and not config.untuned:
        earn = ExpectedReward("intention", Rewards(system), LeaveOneOut(), _TUNING_SAMPLES)
        rest, budget = turns.shared(turns.outside, size), warm_up(125, time=0.2)
        phases += [phase("tuning", earn, rest, budget, ["policy"], [settled, model.dropout])]
    trackers = set(tracking.parameters())
    networks = [p for p in settled.parameters() if p not in trackers]
    groups = {"trackers": Group(tracking, rate), "networks": Group(networks, rate)}
    return Schedule(groups | {"policy": Group(change, 0.7 * rate)}, phases)


ENTRY = Entry(
    name="lidm",
    paper="Wen et al. (2017), Latent Intention Dialogue Models",
    task=Dialogues,
    config=Config,
    estimators=("score", "enumerate"),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[UnlabelledText(), Dialogue(chat)],
)
