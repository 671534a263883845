"""Task-oriented dialogue about the entities in a database."""

import json
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import pandas as pd
import torch

from ..data import InputError, Table, Words, tokenize
from ..data.dialogues import Annotation, Wish, read_dialogues, transcripts
from ..data.domain import Domain, read_domain
from ..data.errors import suggestion
from ..data.formats.writing import Output
from ..data.hashing import Lookup, hashed
from ..data.language.filling import Lexicalizer, usual_wordings
from ..data.language.references import Referrer
from ..data.language.templates import Delexicalizer, Template, value_of
from ..data.options import Natural, OnResume, PerCall, Size, checked_path
from ..data.tokenizer import normalize
from ..data.vocabulary import END, RESERVED, UNKNOWN
from . import metrics
from .base import Example, Examples, Row, Schema, TaskOptions
from .language.checking import Checker, refusing_words
from .language.clusters import largest_clusters, signature
from .language.conversation import Reply
from .language.success import BLEU_WEIGHT, judge, succeeded
from .pictures import Grid, Picture
from .task import Task
from .turns import Dialogue, Episode, Turn, Turns, Utterance

_LONGEST_REPLY = 100


@dataclass(frozen=True, kw_only=True)
class DialogueOptions(TaskOptions):
    ontology: OnResume[str | None] = None  # a JSON file of slots and values; a corpus has its own
    # A JSON, CSV or TSV file of entities. A trained model takes a newer one in place of its own.
    database: PerCall[OnResume[str | None]] = None
    paraphrases: OnResume[str | None] = None  # a JSON file of other wordings of slots and values
    intentions: Size = 50  # how many the policy chooses from
    clusters: Natural | None = None  # the most intentions that are labelled; all but one by default

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.clusters or 0) > self.intentions:
            raise InputError(
                f"--clusters is {self.clusters}; give at most --intentions, {self.intentions}."
            )


class Dialogues(Task[DialogueOptions, Turns]):
    """An entry's ``predict`` gives a list of ``Reply`` for each dialogue."""

    name = corpus_task = "dialogue"
    made_up_row = {"turns": ["a b"]}
    min_labels_for_dev, from_files = 300, ("domain",)

    def __init__(self, config: DialogueOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        domain = Domain(**schema["domain"])
        self.lexicalizer = Lexicalizer(domain, schema["wordings"], schema["words"])
        self.clusters = Lookup[int | None](zip(schema["clusters"], count()), None)
        self.slots = {slot: number for number, slot in enumerate(domain.informable)}
        self._speak_of(domain)

    def _speak_of(self, domain: Domain, former: Iterable[str] = ()) -> None:
        self.domain, self.delexicalize = domain, Delexicalizer(domain, former)
        self.refer = Referrer(domain, self.words)
        self.check = Checker(domain, self.lexicalizer, self.words, self.schema["refusing"])

    def under(self, config: DialogueOptions, given: Collection[str] = ()) -> Self:
        """Also reloads the database if the call names one, even at the path used in training."""
        other = super().under(config)
        if "database" in given:
            newer = self.domain.with_database(checked_path("database", config.database))
            other._speak_of(newer, self.domain.by_name)
        return other

    @classmethod
    def read(cls, config: DialogueOptions, path: Path, size: int | None = None) -> Iterator[Table]:
        return iter([read_dialogues(path)])

    @classmethod
    def parse(cls, config: DialogueOptions, table: Table, labels: bool) -> list[Example]:
        return [
            Dialogue(
                [token for turn in said for text in turn for token in tokenize(text or "")],
                annotation,
                said=said,
                where=table.where(row),
                domain=getattr(table, "domain", None),
            )
            for row, (said, annotation) in enumerate(transcripts(table, labels))
        ]

    @classmethod
    def classes(cls, config: DialogueOptions, example: Example) -> Iterable[Hashable]:
        return ()

    @classmethod
    def screen(cls, config: DialogueOptions, example: Dialogue) -> tuple[Example | None, str]:
        long = any(len(tokenize(reply or "")) > _LONGEST_REPLY for _, reply in example.said)
        return example, f"only a reply's first {_LONGEST_REPLY} tokens are learned" * long

    @classmethod
    def fit(cls, config: DialogueOptions, examples: Sequence[Dialogue]) -> Self:
        domain = _domain(config, examples[0].domain)
        delexicalize = Delexicalizer(domain)
        said = [
            (user, reply, state)
            for example in examples
            for (user, reply), state in zip(example.said, _states(example, domain), strict=True)
        ]
        replies = [delexicalize(text, reply=True, state=state) for _, text, state in said if text]
        if not any(value_of(domain.key) in reply.tokens for reply in replies):
            raise InputError(
                f'No "system" reply has the {domain.key} of an entity. Give dialogues with their '
                "replies, and the database that they speak of."
            )
        texts = [*replies, *(delexicalize(text) for text, _, _ in said)]
        most = config.intentions - 1 if config.clusters is None else config.clusters
        words = Words.fit((x for text in texts for x in text.tokens), min_count=2)
        states = [state for _, text, state in said if text]
        known = [(r.tokens, x) for r, x in zip(replies, states, strict=True) if x is not None]
        matched = cache(lambda wish: bool(domain.query(dict(wish))))
        refusing = refusing_words((tokens, matched(frozenset(x.items()))) for tokens, x in known)
        schema = {
            "words": words.counts,
            "refusing": words.encode(refusing),
            "domain": asdict(domain),
            "wordings": usual_wordings(replies),
            "clusters": largest_clusters((r.tokens for r in replies if r.tokens), most),
            "length": min(max(len(reply.tokens) for reply in replies) + 1, _LONGEST_REPLY),
        }
        return cls(config, schema)

    def other_inputs(self) -> str:
        return json.dumps(self.schema["domain"])

    def find_rare(self, examples: Sequence[Dialogue]) -> set[str]:
        """Only words that users said can be rare."""
        heard = {normalize(x) for e in examples for user, _ in e.said for x in tokenize(user)}
        return super().find_rare(examples) & heard

    @cached_property
    def unspoken(self) -> list[int]:
        """Ids that replies must not use, since a user's rare word could be a name or number."""
        words = enumerate(self.words.counts, len(RESERVED))
        return [UNKNOWN, *(number for number, word in words if self.is_rare(word))]

    def stored(self) -> Schema:
        spoken = {word for word in self.words.counts if not self.is_rare(word)} | {"."}
        wordings = self.schema["wordings"].items()
        return super().stored() | {
            "clusters": list(map(hashed, self.schema["clusters"])),
            "wordings": {k: x for k, x in wordings if k[0] == "[" or k.split()[0] in spoken},
        }

    def disclosure(self) -> str:
        return f"the whole database ({len(self.domain.entities):,} rows) and the replies' words"

    def encode(self, examples: Iterable[Dialogue]) -> list[Example]:
        encoded: list[Example] = []
        for example in examples:
            befores = [None, *(reply for _, reply in example.said)]
            rows = zip(example.said, befores, _states(example, self.domain), strict=False)
            turns = [
                self.turn(user, before, reply, state, position)
                for position, ((user, reply), before, state) in enumerate(rows)
            ]
            encoded.append(replace(example, turns=turns, label=_checked(example, self.domain)))
        return encoded

    def turn(
        self,
        user: str,
        before: str | None,
        reply: str | None = None,
        state: Mapping[str, str] | None = None,
        position: int = 0,
    ) -> Turn:
        """Encodes one turn. The gold ``state`` is used only to delexicalise ``reply``."""
        tokens = self.delexicalize(reply or "", reply=True, state=state).tokens
        heard = self.delexicalize(user)
        return Turn(
            tokens,
            self.clusters[signature(tokens)] if tokens else None,
            ids=self.words.encode(tokens),
            user=self._utterance(heard),
            before=self._utterance(self.delexicalize(before or "", reply=True)),
            reference=self.refer(heard),
            position=position,
        )

    def _utterance(self, text: Template) -> Utterance:
        tokens, _, values = text
        mentions = [
            (place, self.slots[field], self.domain.number(field, value))
            for place, field, value in values
            if field in self.slots
        ]
        return Utterance([*self.words.encode(tokens), END], mentions)

    def collate(self, examples: Examples) -> Turns:
        """The examples are dialogues or, once the trackers are frozen, single turns."""
        dialogues = [example for example in examples if isinstance(example, Dialogue)]
        turns = [turn for each in dialogues for turn in each.turns] if dialogues else examples
        labels: dict[str, Any] = {}
        if all(example.label is not None for example in [*examples, *turns]):
            labels["intention"] = [turn.label for turn in turns]
        if dialogues and all(dialogue.label is not None for dialogue in dialogues):
            wishes = [wish for dialogue in dialogues for wish in dialogue.label.turns]
            labels["values"] = [
                [self.domain.number(slot, wish.constraints.get(slot)) for slot in self.slots]
                for wish in wishes
            ]
            changes = (change for dialogue in dialogues for change in self._changes(dialogue))
            labels["flags"] = [
                [*(float(detail in wish.requests) for detail in self.domain.details), float(change)]
                for wish, change in zip(wishes, changes, strict=True)
            ]
        tensors = {name: torch.tensor(x, device=self.config.device) for name, x in labels.items()}
        return Turns(turns, len(self.words), self.config.device, self.domain, dialogues, **tensors)

    def shown(self, example: Dialogue) -> str:
        return "\n".join(" ".join(user.split()) for user, _ in example.said)

    def _changes(self, dialogue: Dialogue) -> Iterable[bool]:
        """Whether each reply offers a new entity although the constraints have not changed."""
        offered, last = set[str](), None
        for (_, reply), wish in zip(dialogue.said, dialogue.label.turns, strict=True):
            values = self.delexicalize(reply or "", reply=True).values
            names = {value for _, field, value in values if field == self.domain.key}
            yield bool(offered and names and offered.isdisjoint(names)) and wish.constraints == last
            offered, last = offered | names, wish.constraints

    def decode(self, output: Sequence[Sequence[Reply]], examples: Sequence[Example]) -> list[Row]:
        return [
            {
                "prediction": [reply.text for reply in replies],
                "confidence": [0.0 if r.truncated else round(r.probability, 6) for r in replies],
                "truncated": any(reply.truncated for reply in replies),
                "intentions": [reply.intention for reply in replies],
                "templates": [reply.template for reply in replies],
                "beliefs": [{"inform": r.constraints, "request": r.requests} for r in replies],
                "entities": [reply.entity for reply in replies],
            }
            for replies in output
        ]

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        turns = list(zip(row["text"].split("\n"), row["prediction"], strict=False))
        return [Grid(["User", "Reply"], turns)]

    def measure(self, examples: Sequence[Dialogue], rows: Sequence[Row]) -> dict[str, float]:
        recorded = [[turn.tokens for turn in example.turns] for example in examples]
        episodes = [
            Episode(example.label.goal, [x.split() for x in row["templates"]], row["entities"])
            for example, row in zip(examples, rows, strict=True)
        ]
        human = [e._replace(replies=x) for e, x in zip(episodes, recorded, strict=True)]
        wishes = [wish for example in examples for wish in example.label.turns]
        beliefs = [belief for row in rows for belief in row["beliefs"]]
        figures = judge(episodes, recorded, self.domain)
        if "bleu" in figures:  # There are recorded replies.
            figures["human_success"] = fmean(succeeded(e, self.domain.key) for e in human)
        return figures | {
            "state_accuracy": metrics.accuracy(
                [frozenset(wish.constraints.items()) for wish in wishes],
                [frozenset(belief["inform"].items()) for belief in beliefs],
            ),
            "request_accuracy": metrics.accuracy(
                [frozenset(wish.requests) for wish in wishes],
                [frozenset(belief["request"]) for belief in beliefs],
            ),
        }

    def score(self, figures: dict[str, float]) -> float:
        return figures["success"] + BLEU_WEIGHT * figures.get("bleu", 0.0)

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        output.rows(predicted, table, listed=True)


def _domain(config: DialogueOptions, own: Domain | None) -> Domain:
    if own is not None and not (config.ontology or config.database or config.paraphrases):
        return own
    if not (config.ontology and config.database):
        raise InputError(
            "Name the domain's files with both --ontology and --database (ontology= and database= "
            "in Python). Only a corpus brings its own."
        )
    paraphrases = Path(config.paraphrases) if config.paraphrases else None
    return read_domain(Path(config.ontology), Path(config.database), paraphrases)


def _checked(dialogue: Dialogue, domain: Domain) -> Annotation | None:
    """Checks the labels against the ontology, and drops requests for the entity's name."""

    def check(wish: Wish, where: str) -> Wish:
        for detail in sorted(set(wish.requests) - {domain.key, *domain.details}):
            hint = suggestion(detail, domain.details)
            raise InputError(f"{where}: the ontology has no slot {detail!r} to request. {hint}")
        return Wish(
            {slot: domain.spell(slot, value, where) for slot, value in wish.constraints.items()},
            tuple(detail for detail in wish.requests if detail != domain.key),
        )

    if dialogue.label is None:
        return None
    wishes, goal = dialogue.label
    turns = (check(wish, f"{dialogue.where}, turn {n}") for n, wish in enumerate(wishes, 1))
    return Annotation(tuple(turns), check(goal, f"{dialogue.where}, goal"))


def _states(dialogue: Dialogue, domain: Domain) -> Sequence[Mapping[str, str] | None]:
    labels = _checked(dialogue, domain)
    return [wish.constraints for wish in labels.turns] if labels else [None] * len(dialogue.said)
