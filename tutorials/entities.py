# %% [markdown]
# # From a doccano export to entities in new documents
#
# You have marked some entities in doccano, and exported them as JSON Lines. Each line has a text,
# and each entity as its first character, its end and its type. Exports of Prodigy, spaCy and Label
# Studio work the same way.
#
# This cell makes up such a file, of repair notes, so that you can run the page. Use your own.

# %%
import json
import random
import tempfile
from pathlib import Path

import pyro_nlp
from pyro_nlp.data import find_corpus

draw, folder = random.Random(0), Path(tempfile.mkdtemp())
TOWNS = ["Oslo", "San Juan", "Lima", "Port Louis", "Turin", "Cork", "La Paz", "Graz", "Hobart"]
FRAMES = [
    "We replaced {PART} in {TOWN} on Monday.",
    "The crew in {TOWN} says that {PART} is leaking.",
    "{PART} was sent to {TOWN}.",
    "Nothing else needed work.",
]


def note() -> dict:
    text, entities = "", []
    for frame in draw.sample(FRAMES, 2):
        part = f"{draw.choice('PVKM')}-{draw.randrange(10, 999)}"
        names = {"PART": part, "TOWN": draw.choice(TOWNS)}
        sentence = frame.format(**names)
        for kind, name in names.items():
            if (start := sentence.find(name)) >= 0:
                entities.append([len(text) + start, len(text) + start + len(name), kind])
        text += f"{sentence} "
    return {"text": text.strip(), "label": entities}


for name, count in ("train", 90), ("test", 30):
    (folder / f"{name}.jsonl").write_text("\n".join(json.dumps(note()) for _ in range(count)))
note()

# %% [markdown]
# ## Train and score
#
# There is nothing to convert. Training cuts the notes into sentences and tokens, and says if it had
# to change or leave out an entity. The scores are on your own offsets.

# %%
run = pyro_nlp.train("tagger", folder / "train.jsonl", epochs=20, batch_size=8, quiet=True)
scores = run.scores(folder / "test.jsonl")
scores

# %% [markdown]
# ## New documents
#
# Each span has `start_char` and `end_char`, and its `text` is that slice of what you gave.

# %%
documents = ["We replaced K-7 in Porto on Monday.\nThe crew in La Paz says that V-2040 is leaking."]
spans = run.predict(documents).spans[0]
spans

# %%
run.report(documents)["Predictions"]

# %% [markdown]
# ## Correct them, and train again
#
# Correcting is quicker than marking from nothing. This writes a file that doccano imports.

# %%
run.predict(documents, folder / "to-correct.jsonl", export="doccano")
print((folder / "to-correct.jsonl").read_text())

# %% [markdown]
# ## On real abstracts
#
# Half a minute on 1,000 sentences in which diseases are marked.
# This runs if [the corpus](../docs/data.md#corpora) is on your machine.

# %%
page = None
if (ncbi := find_corpus("ncbi-disease")).present:
    seen = ncbi.load("train").frame.sample(1000, random_state=0)
    real = pyro_nlp.train("tagger", seen, max_minutes=0.5, quiet=True)
    print(f"F1 {real.evaluate('ncbi-disease', split='dev')['f1']:.2f}")
    page = real.report(ncbi.load("dev").frame, rows=5)["Predictions"]
page
