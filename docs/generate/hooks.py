"""MkDocs hooks. They add the generated pages, and turn links into the source tree into pages."""

import posixpath
import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

sys.path.insert(0, str(Path(__file__).parent))

import pages  # noqa: E402

from pyro_nlp.catalogue import entries  # noqa: E402

_OUTSIDE = re.compile(r"\]\(\.\./([\w/.-]+)\)")


def _page_of(path: str) -> str:
    return f"{'tutorial' if path in pages.TUTORIALS else 'source'}/{path.replace('/', '-')}.md"


def on_config(config: Any) -> None:
    tutorials = [_page_of(path) for path in pages.TUTORIALS]
    config.nav.insert(1, {"Tutorials": tutorials})
    config.nav.append({"Every model": [f"model/{name}.md" for name in entries()]})


def on_files(files: Files, config: Any) -> Files:
    """Each page is written as if it lay in docs, and its links are then made to fit its place."""
    texts = {file.src_uri: file.content_string for file in files.documentation_pages()}
    texts |= {f"model/{name}.md": pages.model(entry) for name, entry in entries().items()}
    texts |= {_page_of(path): pages.tutorial(path) for path in pages.TUTORIALS}
    texts["api.md"] = pages.api()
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
