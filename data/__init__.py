"""Readers, writers, vocabularies and the corpus registry."""

from .bags import Bags
from .conll import ConllTable, read_sentences
from .corpora import CORPORA, Corpus, find_corpus
from .errors import InputError
from .tables import Table, read_table, write_table
from .tokenizer import tokenize
from .vocabulary import Text, Vocabulary

__all__ = [
    "CORPORA",
    "Bags",
    "ConllTable",
    "Corpus",
    "InputError",
    "Table",
    "Text",
    "Vocabulary",
    "find_corpus",
    "read_sentences",
    "read_table",
    "tokenize",
    "write_table",
]
