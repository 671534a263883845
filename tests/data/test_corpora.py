import hashlib
import json
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pooch
import pytest
from planted.structures import SMALL

import pyro_nlp
from pyro_nlp.data import CORPORA, Corpus, InputError
from pyro_nlp.data.corpora import layouts

DATA = os.environ.get("PYRO_NLP_DATA")
real = pytest.mark.skipif(not DATA, reason="set PYRO_NLP_DATA to test on real corpora")
CONTENT = b"Oslo\tB-LOC\nsleeps\tO\n"
SIZES = {
    "10kgnad": [823, 0, 205],
    "20ng": [10704, 564, 7505],
    "ag-news": [6080, 0, 1520],
    "aida-pprforned": [946, 216, 231],
    "alignments-xlwa": [1002, 105, 245],
    "atis-lambda": [4433, 491, 448],
    "babi": [8100, 900, 9000],
    "banking77": [10003, 0, 3080],
    "bc2gm": [12574, 2519, 5038],
    "bc5cdr": [4560, 4581, 4797],
    "bionlp13cg": [3033, 1003, 1906],
    "camrest676": [405, 135, 136],
    "compression-google": [8500, 500, 1000],
    "craft-treebank": [18951, 2780, 9099],
    "g2p-french": [8000, 1000, 1000],
    "geoquery": [500, 100, 280],
    "multi30k": [29000, 1014, 1000],
    "ncbi-disease": [5424, 923, 940],
    "nlupp-banking": [1251, 0, 820],
    "ptb-lm": [42068, 3370, 3761],
    "rationales-movies": [1600, 200, 200],
    "rationales-yelp-hat": [444, 148, 147],
    "sick": [4500, 500, 4927],
    "sst": [6920, 872, 1821],
    "trec": [5452, 0, 500],
    "ud-english-ewt": [2001, 0, 2077],
    "ud-english-partut": [1781, 156, 153],
    "ud-indonesian-gsd-1.4": [4477, 559, 557],
    "ud-swedish-talbanken": [4287, 497, 1215],
    "up-english-ewt": [1802, 200, 2077],
    "wnut17": [3394, 1009, 1287],
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A corpus of one file on a loopback server, and an empty cache."""
    (tmp_path / "train.tsv").write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.delenv("PYRO_NLP_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    listing = [["train.tsv", hashlib.sha256(CONTENT).hexdigest()]]
    monkeypatch.setattr(Corpus, "checksums", lambda _: listing)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        yield Corpus("toy", "tagging", layouts.conll("train.tsv", None, ""), url, "Credit", "Terms")
        server.shutdown()


def test_a_download_needs_consent_once(served, tmp_path, capsys):
    with pytest.raises(InputError, match="--accept-terms"):
        served.load("train")
    assert "Credit\nTerms: Terms" in capsys.readouterr().err and not (tmp_path / "cache").exists()
    assert not served.present
    assert served.load("train", accept_terms=True).find("tokens") == [["Oslo", "sleeps"]]
    assert served.present
    (tmp_path / "train.tsv").unlink()
    assert served.load("train").find("tags") == [["B-LOC", "O"]]


def test_a_wrong_checksum_leaves_nothing_in_the_cache(served, tmp_path):
    (tmp_path / "train.tsv").write_bytes(b"other")
    with pytest.raises(InputError, match="Could not download.*SHA256"):
        served.load("train", accept_terms=True)
    assert not list((tmp_path / "cache" / "toy").iterdir())


def test_a_local_folder_needs_no_consent(served, tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "train.tsv").write_text("Lima\tB-LOC\n")
    monkeypatch.setenv("PYRO_NLP_DATA", str(tmp_path))
    assert served.present and served.load("train").find("tokens") == [["Lima"]]


def test_pronunciations_have_no_header_and_a_damaged_line_is_named(tmp_path, monkeypatch):
    path = tmp_path / "g2p-french" / "fre_dev.tsv"
    path.parent.mkdir()
    monkeypatch.setenv("PYRO_NLP_DATA", str(tmp_path))
    path.write_text("ô\to\nnan\tn ɑ̃\n", encoding="utf-8")
    frame = CORPORA["g2p-french"].load("dev").frame
    assert frame.to_dict("list") == {"source": ["ô", "nan"], "target": ["o", "n ɑ̃"]}
    path.write_text("ô\to\nnan n ɑ̃\n", encoding="utf-8")
    with pytest.raises(InputError, match="fre_dev.tsv, line 2"):
        CORPORA["g2p-french"].load("dev")


def test_bbc_news_holds_out_a_fifth_that_training_never_sees():
    train, test = (CORPORA["bbc-news"].load(split).frame for split in ("train", "test"))
    assert len(train) + len(test) == 2225 and len(test) == pytest.approx(445, abs=10)
    assert set(train.text).isdisjoint(test.text) and test.label.nunique() == 5


@real
@pytest.mark.parametrize("name", [name for name, corpus in CORPORA.items() if corpus.url])
def test_the_registry_agrees_with_the_local_copy(name):
    corpus, folder = CORPORA[name], Path(DATA) / name
    if not folder.is_dir():
        pytest.skip(f"PYRO_NLP_DATA has no {name}")
    source = folder / "SOURCE.json"
    files = json.loads(source.read_text())["files"] if source.exists() else []
    urls = {file["path"]: file["url"] for file in files}
    for path, checksum, *url in (row for row in corpus.checksums() if row[1] != "-"):
        assert hashlib.sha256((folder / path).read_bytes()).hexdigest() == checksum
        assert not urls or urls[path] == (url[0] if url else corpus.url + path)
    tables = [corpus.load(split) for split in ("train", "dev", "test")]
    if name in SIZES:
        assert [len(table.frame) if table else 0 for table in tables] == SIZES[name]
    else:
        assert set(tables[0].frame.text).isdisjoint(tables[2].frame.text)


@real
def test_movie_highlights_leave_no_trace_in_the_text():
    frame = CORPORA["rationales-movies"].load("test").frame
    assert not frame.text.str.contains("POS>|NEG>").any()
    marked = [text[a:b] for text, _, spans in frame.values for a, b in spans]
    assert len(marked) > 1000 and all(span == span.strip() for span in marked)


@real
def test_a_tagger_learns_a_real_treebank():
    run = pyro_nlp.train("lstm-crf", "ud-english-partut", epochs=1, quiet=True, **SMALL)
    assert run.evaluate("ud-english-partut")["accuracy"] > 0.75
