"""What every task provides."""

import copy
import logging
import random
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self

import pandas as pd
from typing_extensions import TypeVar

from ..data import InputError, Table, Text, Vocabulary, Words
from ..data.formats.reading import table_parts
from ..data.formats.writing import Output
from ..data.hashing import is_hash, with_hashed_keys
from ..data.options import Natural, OnResume, Options, as_flag
from ..data.tokenizer import Tokens, is_spaced, tokenize, visible
from ..data.vocabulary import rare_words
from ..networks.pretrained import Pretrained
from .pictures import Answer, Passage, Picture

Schema = dict[str, Any]  # JSON
Examples = Sequence[Any]  # of a task's own subclass of `Example`
Row = dict[str, Any]  # one example's predictions, by column
Answers = dict[Hashable, Hashable]  # the class of each row, token or span that has one
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    seed: Natural = 0  # the same seed, data and thread count give the same run
    device: OnResume[str] = "cpu"  # a torch device


@dataclass(frozen=True, kw_only=True)
class ElisionOptions(TaskOptions):
    split_elisions: bool = True  # read l'école as l' and école

    def tokenize(self, text: str) -> Tokens:
        return tokenize(text, split_elisions=self.split_elisions)


@dataclass(frozen=True, kw_only=True)
class TokenOptions(ElisionOptions):
    # How Chinese, Japanese, Thai and the like are cut: into characters, or at the spaces that you
    # have put between words. By default the training data tells.
    word_breaks: Literal["characters", "spaces"] | None = None

    def tokenize(self, text: str) -> Tokens:
        return tokenize(text, self.word_breaks == "spaces", self.split_elisions)


C = TypeVar("C", bound=TaskOptions, default=Any)
B = TypeVar("B", bound=Sized, default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Sequence[str]
    label: Any = None  # None if unlabelled
    text: str = ""
    highlights: Sequence[Sequence[int]] | None = None  # people's, as (start, end) characters
    ids: Sequence[int] = ()  # set by `Task.encode`

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def size(self) -> int:
        """How many tokens it stands for."""
        return len(self.tokens)

    def pieces(self) -> Sequence[Self]:
        """What a model takes one at a time, such as a document's sentences."""
        return [self]


def keep_labels(examples: list[Example], count: int | None, seed: int) -> list[Example]:
    """The examples, of which only ``count`` keep their labels. The seed draws them."""
    if count is None:
        return examples
    rows = [i for i, example in enumerate(examples) if example.label is not None]
    if len(rows) < count:
        raise InputError(f"There are {len(rows)} labelled examples. Lower --labels from {count}.")
    kept = set(random.Random(seed).sample(rows, count))
    return [e if i in kept else replace(e, label=None) for i, e in enumerate(examples)]


class Task(Generic[C, B]):
    """Turns tables into batches, and a model's output into predictions and figures.

    ``schema`` is what the task learned from the training data (vocabularies, labels), as JSON. A
    run folder keeps ``stored()``, in which the rare words are hashes.
    """

    name: ClassVar[str]
    corpus_task: ClassVar[str]  # the registered corpora that it can read
    min_labels_for_dev: ClassVar[int]  # With fewer, a tenth would be too few to judge a model by.
    other_corpus_tasks: ClassVar[tuple[str, ...]] = ()  # corpora whose text it can read too
    needs_labels: ClassVar[bool] = True  # If not, every text is for training and for evaluation.
    most_tokens: ClassVar[int] = 1_000_000  # in a row
    classifies_texts: ClassVar[bool] = False  # whether a row is one text, with one class
    takes_several: ClassVar[bool] = False  # whether it can `combine` files
    from_files: ClassVar[tuple[str, ...]] = ()  # the schema's keys that `other_inputs` covers
    made_up_row: ClassVar[dict[str, Any]] = {"text": "a b"}  # the least that `predict` takes
    shows_words: ClassVar[bool] = True  # If no model writes or lists its words, all are hashed.

    def __init__(self, config: C, schema: Schema) -> None:
        self.config, self.schema = config, schema
        self.words = Words(schema["words"])
        self.rare = set[str](schema.pop("rare", ()))  # the words that `stored` hashes, normalised
        self.pretrained: Pretrained | None = None  # set before the model is built

    @classmethod
    def read(cls, config: C, path: Path, size: int | None = None) -> Iterator[Table]:
        """The file in parts of ``size`` rows, or as one part."""
        return table_parts(path, size, ["text", *_columns(config).values()])

    @classmethod
    def advice_on_columns(cls, config: C) -> str:
        return f"Check {' and '.join(map(as_flag, _columns(config))) or 'its columns'}."

    @classmethod
    def read_aligned(cls, sources: Path, targets: Path, size: int | None = None) -> Iterator[Table]:
        raise InputError(f"{sources} and {targets} are two files. For {cls.name}, give one.")

    @classmethod
    def combine(cls, tables: Sequence[Table]) -> Table:
        raise NotImplementedError

    @classmethod
    def adapted(cls, config: C, table: Table) -> C:
        """With the options settled that are left to the training data."""
        if not isinstance(config, TokenOptions) or config.word_breaks:
            return config
        if spaced := is_spaced(table.some_texts()):
            _log.info("Words are cut at the spaces. --word-breaks characters would cut them up.")
        return replace(config, word_breaks="spaces" if spaced else "characters")

    @classmethod
    def parse(cls, config: C, table: Table, labels: bool) -> list[Example]:
        """An example for each row. If not ``labels``, the table needs none and none are read."""
        raise NotImplementedError

    @classmethod
    def examples(cls, config: C, table: Table, labels: bool) -> list[Example]:
        """``parse``, with none that is too long to work on."""
        examples = cls.parse(config, table, labels)
        for row, example in enumerate(examples):
            if example.size > cls.most_tokens:
                cls.refuse_long(example, table.where(row))
        return examples

    @classmethod
    def refuse_long(cls, example: Example, place: str) -> None:
        if example.size > cls.most_tokens:
            raise InputError(
                f"{place} has {example.size:,} tokens, and the limit is {cls.most_tokens:,}. Split "
                "the text up."
            )

    @classmethod
    def lessons(cls, config: C, example: Any, notes: Counter[str]) -> list[Example]:
        """What training learns of a row. Whatever that changes or leaves out is counted."""
        return [example]

    @classmethod
    def to_learn(cls, config: C, table: Table, labels: bool, notes: Counter[str]) -> list[Example]:
        """The ``lessons`` of every row."""
        rows = cls.examples(config, table, labels)
        return [lesson for row in rows for lesson in cls.lessons(config, row, notes)]

    @classmethod
    def scorable(cls, examples: Iterable[Example]) -> list[Example]:
        """Those that a model can be trained on and judged by."""
        return [e for e in examples if e.label is not None or not cls.needs_labels]

    @classmethod
    def have_labels(cls, config: C, table: Table) -> list[bool]:
        """Whether each row has a label, however it is written."""
        return [False] * len(table.frame)

    @classmethod
    def hide_labels(cls, config: C, examples: list[Example]) -> list[Example]:
        """The training examples as an experiment with fewer labels would have them."""
        return examples

    @classmethod
    def fewest_for_dev(cls, config: C) -> float:
        """The labelled rows from which a tenth is held out, where no dev data is given."""
        return cls.min_labels_for_dev

    @classmethod
    def screen(cls, config: C, example: Any) -> tuple[Example | None, str]:
        """An example as training can use it, or None; and why, if it is not as it was."""
        return example, ""

    @classmethod
    def surplus(cls, config: C, unlabeled: Examples) -> dict[str, int]:
        """How many of the unlabelled examples training passes over for their number, and why."""
        return {}

    def unread(self, example: Any) -> str:
        """What a limit hides of an example in prediction, if anything. It completes "Rows ..."."""
        return ""

    def identity(self, example: Any) -> tuple[object, ...]:
        """All that training reads of an example. A run resumes only if this is unchanged."""
        return example.tokens, example.label

    @classmethod
    def classes(cls, config: C, example: Example) -> Iterable[Hashable]:
        """The classes that a labelled example shows, each of which training must see."""
        raise NotImplementedError

    @classmethod
    def fit(cls, config: C, examples: Examples) -> Self:
        raise NotImplementedError

    @staticmethod
    def vocabularies(examples: Sequence[Example]) -> Schema:
        """The schema's words, and the characters for ``spelled``."""
        tokens = [token for example in examples for token in example.tokens]
        return {
            "words": Words.fit(tokens).counts,
            "characters": Vocabulary.fit("".join(map(visible, tokens)), min_count=2).counts,
        }

    @property
    def has_classes(self) -> bool:
        """Whether it has ``chances``."""
        return False

    def other_inputs(self) -> str:
        """Whatever ``fit`` read beside the examples. A run resumes only if this is unchanged."""
        return ""

    def resumed(self, saved: Schema) -> Self:
        """With the schema that a checkpoint's weights are numbered by."""
        own = {key: self.schema[key] for key in self.from_files}
        return type(self)(self.config, saved | own | {"words": self.words.revealed(saved["words"])})

    def find_rare(self, examples: Examples) -> set[str]:
        """The words of these training examples that a run folder must not name."""
        return rare_words(example.tokens for example in examples) if self.shows_words else set()

    def is_rare(self, word: str) -> bool:
        return not self.shows_words or is_hash(word) or self.words.key(word) in self.rare

    def stored(self) -> Schema:
        """The schema as a run folder keeps it. A subclass hashes whatever else it has of words."""
        found = self.schema | {"words": self.words.concealed(self.is_rare)}
        if "characters" in found:
            found["characters"] = with_hashed_keys(found["characters"])
        return found

    def disclosure(self) -> str:
        """What ``stored`` shows of the training data by design, as the object of a sentence."""
        return ""

    def encode(self, examples: Iterable[Any]) -> list[Example]:
        return [replace(e, ids=self.words.encode(e.tokens)) for e in examples]

    def text(self, examples: Sequence[Example]) -> Text:
        text = Text.of([e.ids for e in examples], len(self.words), self.config.device)
        return replace(text, tokens=[example.tokens for example in examples])

    def spelled(self, examples: Sequence[Example], characters: Vocabulary) -> Text:
        """``text``, with the characters of its tokens."""
        device = self.config.device
        distinct = dict.fromkeys(t for e in examples for t in e.tokens) or [""]
        rows = {token: row for row, token in enumerate(distinct)}
        spellings = list(map(characters.spelling, distinct))
        return replace(
            self.text(examples),
            spellings=Text.of(spellings, len(characters), device),
            spelled_as=Text.of([[rows[t] for t in e.tokens] for e in examples], len(rows), device),
        )

    def unanswered(self, examples: Examples) -> list[Example]:
        """Labelled examples as they would come to ``predict``."""
        return [replace(example, label=None) for example in examples]

    def shown(self, example: Any) -> str:
        """The text that a report shows of an example."""
        return example.text or " ".join(example.tokens)

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        """How a report shows one example's predictions, beside its "text"."""
        return [Passage.cut(row["text"]), Answer(row["prediction"], row["confidence"])]

    def collate(self, examples: Examples) -> B:
        """A batch of encoded examples. It has labels if every example has."""
        raise NotImplementedError

    def made_up(self, count: int) -> B:
        """A batch of unlabelled rows that come from no data."""
        table = Table(pd.DataFrame([self.made_up_row] * count), fixed_columns=True)
        return self.collate(self.encode(self.examples(self.config, table, False)))

    def decode(self, output: Any, examples: Examples) -> list[Row]:
        """Predictions, from what an entry's ``predict`` returns for a batch."""
        raise NotImplementedError

    def joined(self, example: Any, rows: Sequence[Row]) -> Row:
        """An example's predictions, from those of its ``pieces``."""
        return rows[0]

    def beside(self, table: Table, answers: pd.DataFrame) -> pd.DataFrame:
        """The table's rows with their predictions."""
        if table.find("tokens") is not None:
            answers = answers.drop(columns="tokens", errors="ignore")
        return table.beside(answers)

    def chances(self, output: Any) -> pd.DataFrame:
        """Likewise, each row's probability of each class."""
        raise InputError("This model gives no row a class. Use predict.")

    def answers(self, examples: Examples, rows: Sequence[Row]) -> tuple[Answers, Answers]:
        """The true ones and the predicted ones."""
        raise InputError("This model predicts no classes, tags or entities. Use evaluate.")

    def measure(self, examples: Examples, rows: Sequence[Row]) -> dict[str, float]:
        raise NotImplementedError

    def score(self, figures: dict[str, float]) -> float:
        """The figure that early stopping maximises."""
        raise NotImplementedError

    def under(self, config: C, given: Collection[str] = ()) -> Self:
        """With the options of one call, of which the caller has named those ``given``."""
        other = copy.copy(self)
        other.config = config
        return other

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        output.rows(predicted, table)


def _columns(config: Options) -> dict[str, str]:
    return {option: name for option, name in vars(config).items() if option.endswith("_column")}
