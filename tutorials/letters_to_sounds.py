# %% [markdown]
# # From letters to sounds, with latent alignments
#
# A dictionary says that *oiseaux* is /wazo/, but not which letters make which sounds. Can a model
# find that out, and pronounce new words? We first learn the alignments with `AlignmentCRF`, which
# gives a table of pronunciations as a baseline. Then we train a network through `CTC`.
#
# It needs [a corpus](../docs/data.md#corpora), which it downloads or finds in `PYRO_NLP_DATA`.

# %%
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import pandas as pd
import pyro
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from pyro_nlp.data import Vocabulary, find_corpus
from pyro_nlp.distributions import CTC, AlignmentCRF

SEED = 0
ROUNDS = 10  # of EM
WIDTH = 128
BATCH = 32
EPOCHS = 12
RATE = 0.005
DROPOUT = 0.2

pyro.set_rng_seed(SEED)
torch.set_num_threads(1)

# %% [markdown]
# ## The dictionary
#
# The French words of the SIGMORPHON 2021 shared task come from Wiktionary: 8,000 for training, and
# 1,000 each for development and test. No letter and no phone of the training words has the number
# 0, so it can stand for "nothing".

# %%
Entry = tuple[str, list[str]]  # a word and its phones


def read(split: str) -> list[Entry]:
    frame = find_corpus("g2p-french").load(split).frame
    return list(zip(frame.source, frame.target.str.split(), strict=True))


train, dev, test = map(read, ["train", "dev", "test"])
alphabet = Vocabulary.fit(letter for word, _ in train for letter in word)
sounds = Vocabulary.fit(phone for _, phones in train for phone in phones)


def padded(rows: list[Sequence[str]], vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
    """The symbols' numbers, and each row's length."""
    numbers = [torch.tensor(vocabulary.encode(row), dtype=torch.long) for row in rows]
    return pad_sequence(numbers, batch_first=True), torch.tensor([len(row) for row in rows])


# %% [markdown]
# ## Which letters make which sounds?
#
# An alignment is a path through a grid of letters by phones. Each step reads a letter and a phone,
# or a silent letter, or a phone with no letter. `AlignmentCRF` takes a score for each of those
# three steps into each point of the grid: `[B, N+1, M+1, 3]`.
#
# Our model has one probability for each pair of a letter and a phone, either of which may be
# nothing. EM learns them from a uniform start: `marginals` says how often each step is expected,
# and those counts give the next probabilities.

# %%
letters, lengths = padded([word for word, _ in train], alphabet)
phones, phone_lengths = padded([phones for _, phones in train], sounds)
step_letters = pad(letters, (1, 0))[:, :, None, None] * torch.tensor([1, 1, 0])
step_phones = pad(phones, (1, 0))[:, None, :, None] * torch.tensor([1, 0, 1])
pairs = step_letters * len(sounds) + step_phones  # the number of each step's pair

counts = torch.ones(len(alphabet) * len(sounds))
for _ in range(ROUNDS):
    alignments = AlignmentCRF((counts / counts.sum()).log()[pairs], lengths, phone_lengths)
    counts = 0.01 + pairs.flatten().bincount(alignments.marginals.flatten(), len(counts))


def sounds_by_letter(entry: Entry, path: Tensor) -> list[tuple[str, ...]]:
    """A phone with no letter goes to the letter before it, or else to the first."""
    word, phones = entry
    found = [() for _ in word]
    for i, j, step in path.nonzero().tolist():
        if step != 1:
            found[max(i - 1, 0)] += (phones[j - 1],)
    return found


aligned = list(map(sounds_by_letter, train, alignments.mode))
for (word, _), found in random.sample(list(zip(train, aligned, strict=True)), 8):
    print(*(f"{letter}:{''.join(own) or '-'}" for letter, own in zip(word, found, strict=True)))

# %% [markdown]
# ## A baseline, and two error rates
#
# The alignments give a table: each letter sounds as it most often did among the same neighbours.
# Where those were never seen, the table tries fewer of them.
#
# A word is wrong if any phone is. The phone error rate is the edit distance over the number of
# true phones, and an edit distance is the cost of the best alignment when each edit costs 1.

# %%
WINDOWS = [(3, 3), (2, 3), (2, 2), (1, 2), (1, 1), (0, 1), (0, 0)]  # letters before and after


def contexts(word: str, i: int) -> list[tuple[str, str]]:
    left, right = f"^{word[:i]}"[::-1], f"{word[i + 1 :]}$"
    return [(left[:before], word[i] + right[:after]) for before, after in WINDOWS]


heard = defaultdict(Counter)
for (word, _), found in zip(train, aligned, strict=True):
    for i, own in enumerate(found):
        for context in set(contexts(word, i)):
            heard[context][own] += 1


def look_up(word: str) -> list[str]:
    phones = []
    for i in range(len(word)):
        if seen := [heard[context] for context in contexts(word, i) if context in heard]:
            phones += seen[0].most_common(1)[0][0]
    return phones


def error_rates(pronounce: Callable[[str], list[str]], entries: list[Entry]) -> dict[str, float]:
    said, said_lengths = padded([pronounce(word) for word, _ in entries], sounds)
    true, true_lengths = padded([phones for _, phones in entries], sounds)
    differ = pad(said[:, :, None] != true[:, None], (1, 0, 1, 0))
    costs = pad(differ[..., None].float(), (0, 2), value=1.0)
    edits = (AlignmentCRF(-costs, said_lengths, true_lengths).mode * costs).sum((1, 2, 3))
    return {
        "words": float((edits > 0).float().mean()),
        "phones": float(edits.sum() / true_lengths.sum()),
    }


# %% [markdown]
# ## A network that never sees an alignment
#
# An LSTM reads the word and gives each letter two frames, since *x* may be /ks/. Each frame draws
# a phone or the blank, 0. Merging repeats and dropping blanks leaves the pronunciation. `CTC` holds
# all the ways in which the frames can spell the true phones, so its `log_partition` is
# log p(phones | word). A word with too few frames for its phones would get `-inf`.


# %%
class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(alphabet), 32)
        self.lstm = nn.LSTM(32, WIDTH, 2, batch_first=True, bidirectional=True, dropout=DROPOUT)
        self.head = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(2 * WIDTH, 2 * len(sounds)))

    def frames(self, words: list[str]) -> Tensor:
        """For words of one length: log-probabilities [B, 2N, V]."""
        states, _ = self.lstm(self.embed(padded(words, alphabet)[0]))
        return self.head(states).view(len(words), -1, len(sounds)).log_softmax(-1)

    def spellings(self, entries: list[Entry]) -> CTC:
        labels, label_lengths = padded([phones for _, phones in entries], sounds)
        return CTC(self.frames([word for word, _ in entries]), labels, label_lengths=label_lengths)

    def forward(self, entries: list[Entry]) -> None:
        with pyro.plate("words", len(entries), dim=-1):
            pyro.factor("phones", self.spellings(entries).log_partition)

    @torch.no_grad()
    def pronounce(self, word: str) -> list[str]:
        """From each frame's likeliest symbol."""
        best = self.frames([word])[0].argmax(-1).unique_consecutive()
        return [sounds.symbols[number] for number in best.tolist() if number]


def batches(entries: list[Entry]) -> list[list[Entry]]:
    """Shuffled, and each of words of one length."""
    by_length = defaultdict(list)
    for entry in random.sample(entries, len(entries)):
        by_length[len(entry[0])].append(entry)
    groups = [x[i : i + BATCH] for x in by_length.values() for i in range(0, len(x), BATCH)]
    return random.sample(groups, len(groups))


reader, objective = Reader(), pyro.infer.Trace_ELBO()
optimizer = torch.optim.AdamW(reader.parameters(), fused=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(
    optimizer, RATE, EPOCHS * len(batches(train)), pct_start=0.1
)
for epoch in range(1, EPOCHS + 1):
    reader.train()
    for entries in batches(train):
        optimizer.zero_grad()
        loss = objective.differentiable_loss(reader, lambda _: None, entries)  # Nothing to guide.
        (loss / BATCH).backward()
        nn.utils.clip_grad_norm_(reader.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    if epoch % 4 == 0:
        wrong = error_rates(reader.eval().pronounce, dev)["words"]
        print(f"epoch {epoch}: {wrong:.1%} of development words are wrong")

# %% [markdown]
# ## The result
#
# These are the error rates on the 1,000 test words. Training sees words and their phones, and no
# alignment. The network's range is over seeds 0 to 2, and a run takes two minutes on one core.
#
# | System | Words wrong | Phone error rate |
# |---|---|---|
# | the table, from `AlignmentCRF` | 16.5% | 3.6% |
# | the network, through `CTC` | 8.4% to 9.5% | 2.0% to 2.3% |
# | the shared task's baseline, as its README reports | 8.5% | |
#
# The network makes a little over half the table's errors. It comes within a point of the shared
# task's baseline, which is an ensemble of neural transducers.

# %%
reader.eval()
table = pd.DataFrame(
    {"table": error_rates(look_up, test), "CTC": error_rates(reader.pronounce, test)}
).T
print((100 * table).round(1))

# %% [markdown]
# The network has alignments too: the `mode` of a word's `CTC` is a symbol for each frame. Nothing
# ties a phone to the letter that makes it, since the LSTM sees the whole word, so they may drift.

# %%
for word, phones in random.sample(dev, 5):
    frames = reader.spellings([(word, phones)]).mode.view(-1, 2).tolist()
    said = ("".join(sounds.symbols[n] for n in dict.fromkeys(pair) if n) for pair in frames)
    print(*(f"{letter}:{own or '-'}" for letter, own in zip(word, said, strict=True)))

# %% [markdown]
# ## From here
#
# - The steps of an `AlignmentCRF` can come from a network that reads both sequences.
# - `alignments.entropy()` finds the entries that align least clearly, and `top_k` their rivals.
# - Either distribution can be a `pyro.sample` site, for a model that reads the alignment itself.
