"""Edit a script or a notebook by its syntax tree, leaving every other byte as it is."""

import ast
import contextlib
import difflib
import io
import json
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from verify.inspection.lint.cells import parse, split_lines
from verify.inspection.lint.program import Program

STRING = r'"(?:[^"\\]|\\.)*"'
SOURCE = re.compile(rf'"source"\s*:\s*({STRING}|\[(?:\s*{STRING}\s*,?)*\s*\])')
JSON_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.IGNORECASE | re.DOTALL)

Position = tuple[int, int]  # a line of the program, and a column in UTF-8 bytes, as `ast` counts


class Replacement(NamedTuple):
    start: Position
    end: Position
    text: str


class _Line(NamedTuple):
    cell: int | None
    number: int
    text: str
    offsets: Sequence[int]  # in the file, of each character and of the line's end
    is_verbatim: bool  # the parser saw it as it is written, and not as a blanked magic


class EditableFile:
    """A file's cells as one program, with the place in the file of each character."""

    def __init__(self, content: bytes, is_notebook: bool) -> None:
        self._encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        self._text, self._is_notebook = content.decode(self._encoding), is_notebook
        whole = [(None, self._text, range(len(self._text) + 1))]
        body: list[ast.stmt] = []
        self._lines: list[_Line] = []
        for cell, code, offsets in _cells(self._text) if is_notebook else whole:
            with contextlib.suppress(SyntaxError):
                tree, parsed = parse(lines := split_lines(code))
                body += ast.increment_lineno(tree, len(self._lines)).body
                starts = [0, *(ending.end() for ending in re.finditer(r"\r\n|\r|\n", code))]
                self._lines += [
                    _Line(cell, number, line, offsets[at : at + len(line) + 1], line == seen)
                    for number, (line, seen, at) in enumerate(
                        zip(lines, parsed.split("\n"), starts, strict=True), 1
                    )
                ]
        self.program = Program(ast.Module(body, []))

    def place(self, position: Position) -> tuple[int | None, int]:
        """Return the cell, or None in a script, and the line within it."""
        line = self._lines[position[0] - 1]
        return line.cell, line.number

    def can_make(self, replacement: Replacement) -> bool:
        """Whether it touches no magic, and takes no comment away."""
        start, end, _ = replacement
        is_verbatim = all(self._lines[line - 1].is_verbatim for line, _ in (start, end))
        return is_verbatim and "#" not in self._text[self._offset(start) : self._offset(end)]

    def with_replacements(self, replacements: Sequence[Replacement]) -> bytes:
        """Return the file's new content. Insertions at one place keep their order."""
        pieces, done = [], 0
        for start, end, new in sorted(replacements, key=lambda each: each[:2]):
            pieces.append(self._text[done : self._offset(start)])
            pieces.append(json.dumps(new)[1:-1] if self._is_notebook else new)
            done = max(done, self._offset(end))
        return "".join([*pieces, self._text[done:]]).encode(self._encoding)

    def _offset(self, position: Position) -> int:
        line = self._lines[position[0] - 1]
        return line.offsets[len(line.text.encode()[: position[1]].decode())]


def editable_files(contents: Mapping[Path, bytes]) -> dict[Path, EditableFile]:
    """Leave out a file that does not decode, since it could not be written back as it was."""
    files = {}
    for path, content in contents.items():
        with contextlib.suppress(SyntaxError, UnicodeError, LookupError):
            files[path] = EditableFile(content, path.suffix.lower() == ".ipynb")
    return files


def _cells(notebook: str) -> Iterator[tuple[int | None, str, Sequence[int]]]:
    """Yield each code cell's number and text, with each character's offset in the JSON."""
    sources = SOURCE.finditer(notebook)
    for number, cell in enumerate(json.loads(notebook)["cells"], 1):
        source = cell.get("source")
        found = next((each for each in sources if json.loads(each[1]) == source), None)
        if found and cell["cell_type"] == "code" and any(source):
            strings = list(re.compile(STRING).finditer(notebook, *found.span(1)))
            offsets = [
                character.start()
                for string in strings
                for character in JSON_CHARACTER.finditer(
                    notebook, string.start() + 1, string.end() - 1
                )
            ]
            yield number, "".join(source), [*offsets, strings[-1].end() - 1]


def unified_diff(name: str, old: bytes, new: bytes) -> bytes:
    """Return a patch that `git apply` takes, in the file's own encoding and line endings."""
    before, after = (io.BytesIO(content).readlines() for content in (old, new))
    names = f"a/{name}".encode(errors="replace"), f"b/{name}".encode(errors="replace")
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, *names, n=1)
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)
