"""Readers, writers, vocabularies and the corpus registry."""

from .bags import Bags
from .conll import ConllTable, read_sentences
from .corpora import CORPORA, Corpus, find_corpus
from .errors import InputError
from .table_files import read_table
from .tables import Table
from .tokenizer import tokenize
from .vocabulary import Text, Vocabulary, Words
from .writing import write_table

__all__ = [
    "CORPORA",
    "Bags",
    "ConllTable",
    "Corpus",
    "InputError",
    "Table",
    "Text",
    "Vocabulary",
    "Words",
    "find_corpus",
    "read_sentences",
    "read_table",
    "tokenize",
    "write_table",
]
