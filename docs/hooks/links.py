"""Make links that leave docs/ work in the built site, as they do in the repository.

The files that such links may name become pages under repository/, and the links are pointed there.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
SHOWN = "*.md", "examples/**/*.py", "examples/**/*.ipynb", "src/verify/certificates/*.json"
LANGUAGES = {".py": "python", ".json": "json"}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def place_in_site(path: str) -> str:
    """Return where a file of the repository is among the site's sources."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"repository/{path}" + ".md" * (Path(path).suffix in LANGUAGES)


def on_files(files: Files, config: MkDocsConfig) -> None:
    for file in (file for pattern in SHOWN for file in sorted(ROOT.glob(pattern))):
        path, text = file.relative_to(ROOT).as_posix(), file.read_text(encoding="utf-8")
        if language := LANGUAGES.get(file.suffix):
            text = f"# `{path}`\n\n````{language}\n{text}````\n"
        files.append(File.generated(config, place_in_site(path), content=text))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    folder = posixpath.dirname(page.file.src_uri)
    origin = posixpath.relpath(folder, "repository") if page.file.generated_by else f"docs/{folder}"

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(origin, link[0]))
        return posixpath.relpath(place_in_site(target), folder or ".")

    is_code = Path(page.file.name).suffix in LANGUAGES
    return markdown if is_code else RELATIVE_LINK.sub(moved, markdown)
