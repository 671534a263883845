"""MkDocs hooks. They add the generated pages, and turn links into the source tree into pages."""

import posixpath
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

sys.path.insert(0, str(Path(__file__).parent))

import pages  # noqa: E402

from pyro_nlp.catalogue.registry import catalogued, entries  # noqa: E402

_COPY, _UNWANTED = TemporaryDirectory(), shutil.ignore_patterns("__pycache__")
_OUTSIDE = re.compile(r"\]\(\.\./([\w/.-]+)\)")


def _page_of(path: str) -> str:
    return f"{'tutorial' if path in pages.TUTORIALS else 'source'}/{path.replace('/', '-')}.md"


@event_priority(50)  # before mkdocstrings
def on_config(config: Any) -> None:
    # It finds a package by its folder's name, which the checkout need not have.
    (package := Path(_COPY.name) / "pyro_nlp").mkdir(exist_ok=True)
    shutil.copy(pages.ROOT / "__init__.py", package)
    for layer in (path.parent for path in pages.ROOT.glob("*/__init__.py")):
        shutil.copytree(layer, package / layer.name, ignore=_UNWANTED, dirs_exist_ok=True)
    config.plugins["mkdocstrings"].config.handlers["python"]["paths"] = [_COPY.name]
    tutorials = [_page_of(path) for path in pages.TUTORIALS]
    config.nav.insert(1, {"Tutorials": tutorials})
    config.nav.append(
        {
            "Every model": [
                f"model/{name}.md" for name in sorted(catalogued(), key=list(entries()).index)
            ]
        }
    )


def on_files(files: Files, config: Any) -> Files:
    """Each page is written as if it lay in docs, and its links are then made to fit its place."""
    texts = {file.src_uri: file.content_string for file in files.documentation_pages()}
    texts |= {f"model/{name}.md": pages.model(entry) for name, entry in catalogued().items()}
    texts |= {_page_of(path): pages.tutorial(path) for path in pages.TUTORIALS}
    pending = [path for text in texts.values() for path in _OUTSIDE.findall(text)]
    while pending:
        if (name := _page_of(path := pending.pop())) not in texts:
            texts[name] = pages.source(path)
            pending += _OUTSIDE.findall(texts[name]) if (pages.ROOT / path).is_dir() else []
    for name, text in texts.items():
        text = _OUTSIDE.sub(lambda found: f"]({_page_of(found[1])})", text)
        if posixpath.dirname(name):
            text = re.sub(r"\]\((?=[\w/.-]+\.md)", "](../", text)
        if name in files.src_uris:
            files.remove(files.src_uris[name])
        files.append(File.generated(config, name, content=text))
    return files
