"""Classify BBC articles from 25 labels, with and without the unlabelled ones."""

import pyro_nlp

FOLDER = "runs/demo"

alone = pyro_nlp.train(
    "classifier", "bbc-news", labels_per_class=5, ignore_unlabeled=True, quiet=True
)
run = pyro_nlp.train("classifier", "bbc-news", labels_per_class=5, out=FOLDER, overwrite=True)

print("\nAccuracy on held-out BBC articles, from 25 labels")
print(f"  with the unlabelled articles: {run.evaluate('bbc-news')['accuracy']:.1%}")
print(f"  from the labels alone:        {alone.evaluate('bbc-news')['accuracy']:.1%}")
print("\nTop words")
for label, words in run.top_words(8).items():
    print(f"  {label:14} {' '.join(words)}")
print("\nTo label your own CSV, which needs a column named text:")
print(f"  .venv/bin/pyro-nlp predict {FOLDER} yours.csv --output labelled.csv")
