import hashlib
import math
import random
import re
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError


class Candidate(NamedTuple):
    entity: str
    prior: float
    title: str
    links: tuple[str, ...]  # the entities that it is related to


class Mention(NamedTuple):
    text: str
    start: int | None  # in characters, if the document has text
    end: int | None
    # By prior and then by name, so that the order in which a file lists them cannot matter.
    candidates: tuple[Candidate, ...]


def read_mentions(cells: Any, text: str, where: str) -> tuple[list[Mention], list[str | None]]:
    """A document's mentions, and the gold entity of each that has one."""
    if not _is_list(cells):
        raise InputError(f'{where}: give "mentions" as a list of objects.')
    mentions, gold = [], []
    for number, cell in enumerate(cells, 1):
        here, cell = f"{where}, mention {number}", _without_nulls(cell)
        if not (isinstance(cell, dict) and _is_list(cell.get("candidates"))):
            raise InputError(f'{here}: give an object with a list of "candidates".')
        start, end = cell.get("start"), cell.get("end")
        if text or (start, end) != (None, None):
            if not (type(start) is type(end) is int and 0 <= start < end <= len(text)):
                raise InputError(
                    f'{here}: "start" and "end" are {start} and {end}. Give its characters in '
                    f'"text", which has {len(text)}.'
                )
            if cell.get("text", text[start:end]) != text[start:end]:
                raise InputError(
                    f"{here} is {cell['text']!r}, but its characters are {text[start:end]!r}. "
                    "Count characters from 0, and end one past the last."
                )
        elif not isinstance(cell.get("text"), str):
            raise InputError(f'{here}: give its "text", or the document\'s with "start" and "end".')
        found = _candidates(cell["candidates"], here)
        mentions.append(Mention(text[start:end] if text else cell["text"], start, end, found))
        entity = cell.get("entity")
        gold.append(None if entity in (None, "", "NIL") else _name(entity, here))
    return mentions, gold


def _without_nulls(cell: Any) -> Any:
    """Parquet gives every object all the fields that any of them has."""
    return {k: x for k, x in cell.items() if x is not None} if isinstance(cell, dict) else cell


def _is_list(cell: Any) -> bool:
    return hasattr(cell, "__len__") and not isinstance(cell, str | dict)


def _name(entity: Any, where: str) -> str:
    if type(entity) not in (str, int) or entity == "":
        raise InputError(f'{where}: an "entity" is {entity!r}. Give its name or number.')
    return str(entity)


def _candidates(cells: Sequence[Any], where: str) -> tuple[Candidate, ...]:
    """Priors are scaled to sum to 1. With none, or only zeros, they are equal."""
    found = {}
    cells = [_without_nulls(cell) if isinstance(cell, dict) else {"entity": cell} for cell in cells]
    weighed = any("prior" in cell for cell in cells)
    for cell in cells:
        entity = _name(cell.get("entity"), where)
        prior, links = cell.get("prior") if weighed else 1, cell.get("links", ())
        if isinstance(prior, bool) or not (
            isinstance(prior, int | float) and 0 <= prior < math.inf
        ):
            raise InputError(f'{where}: the "prior" of {entity} is {prior!r}. Give 0 or more.')
        if not _is_list(links):
            raise InputError(f'{where}: give the "links" of {entity} as a list of entities.')
        if entity in found:
            raise InputError(f"{where}: {entity} is a candidate twice. List it once.")
        title = str(cell.get("title") or entity.replace("_", " "))
        found[entity] = Candidate(entity, prior, title, tuple(sorted(map(str, links))))
    total = math.fsum(c.prior for c in found.values())
    scaled = (
        c._replace(prior=c.prior / total if total else 1 / len(found)) for c in found.values()
    )
    return tuple(sorted(scaled, key=lambda c: (-c.prior, c.entity)))


def read_pprforned(archive: Path, numbers: range, checksum: str) -> list[dict[str, Any]]:
    """PPRforNED's files as records. They list the gold first, so candidates are shuffled."""
    documents = {}
    try:
        with tarfile.open(archive) as opened:
            for member in opened:
                name = re.search(r"AIDA_candidates/PART\w+/(\d+)$", member.name)
                if name and int(name[1]) in numbers and (file := opened.extractfile(member)):
                    documents[int(name[1])] = file.read()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{archive} is missing or damaged ({error}). Restore it.") from None
    if hashlib.sha256(b"".join(documents.get(n, b"") for n in numbers)).hexdigest() != checksum:
        raise InputError(f"The documents in {archive} have the wrong checksum. Restore it.")
    return [
        {"document": n, "mentions": _pprforned(documents.get(n, b"").decode(), n)} for n in numbers
    ]


def _pprforned(text: str, seed: int) -> list[dict[str, Any]]:
    mentions: list[dict[str, Any]] = []
    names = {}
    for kind, *cells in (line.split("\t") for line in text.split("\n") if line):
        fields = dict(cell.split(":", 1) for cell in cells if ":" in cell)
        entity = fields["url"].split("/wiki/")[-1]
        if kind == "ENTITY":
            gold = None if entity == "NIL" else entity
            mentions.append({"text": fields["text"], "entity": gold, "candidates": {}})
        else:
            names[fields["id"]] = entity
            candidate = {
                "entity": entity,
                "prior": int(fields["inCount"]),
                "links": fields["links"],
            }
            mentions[-1]["candidates"][entity] = candidate
    draw = random.Random(seed)
    for mention in mentions:
        listed = list(mention["candidates"].values())
        for candidate in listed:
            candidate["links"] = [names[x] for x in candidate["links"].split(";") if x in names]
        mention["candidates"] = draw.sample(listed, len(listed))
    return mentions
