"""Runs every rule over a script or a notebook."""

import ast
import contextlib
import functools
import io
import os
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from verify.inspection.lint.cells import Cell, parse, read_cells, split_lines
from verify.inspection.lint.program import Program
from verify.inspection.lint.rules import RULES

IGNORE = re.compile(r"#\s*probation:\s*ignore\b(?:\s*\[([^\]]*)\])?", re.IGNORECASE)


@dataclass(frozen=True)
class Hint:
    """A line of code that may read the future. `lint_file` and `lint_source` return these.

    Args:
        rule: The rule's name. The comment `# probation: ignore[rule]` silences it on a line.
        file: The file's name.
        line: The line's number. In a notebook it counts from the top of the cell.
        code: The line's text.
        message: Why the line may look ahead.
        fix: What to write instead.
        cell: The notebook cell's number, counting from 1, or None in a script.

    Example:
        >>> from verify import lint_source
        >>> (hint,) = lint_source("smooth = close.bfill()")
        >>> hint.rule, hint.fix
        ('backward-fill', 'Use ffill(), and leave the warm-up empty.')
    """

    rule: str
    file: str
    line: int
    code: str
    message: str
    fix: str
    cell: int | None = None


def lint_source(text: str, file: str = "<source>") -> list[Hint]:
    """Find lines of Python that may read the future, without running them.

    Args:
        text: The source code.
        file: The file name to put in the hints.

    Returns:
        The hints, in line order. Text that does not parse gives none.

    Example:
        >>> from verify import lint_source
        >>> [(hint.line, hint.rule) for hint in lint_source("ahead = close.shift(-1)")]
        [(1, 'negative-shift')]
    """
    return list(_lint_text(text, file))


@functools.lru_cache(maxsize=32)  # a verification describes its code more than once
def _lint_text(text: str, file: str) -> tuple[Hint, ...]:
    return tuple(_lint([Cell(split_lines(text))], file))


def lint_file(path: str | os.PathLike[str]) -> list[Hint]:
    """Find lines of a script or notebook that may read the future, without running it.

    Args:
        path: A .py or .ipynb file.

    Returns:
        The hints, in order of cell and line.

    Raises:
        UsageError: If the file cannot be read, or is not valid Python or a notebook.

    Example:
        >>> from pathlib import Path
        >>> from verify import lint_file
        >>> _ = Path("strategy.py").write_text("trend = close.rolling(5, center=True).mean()")
        >>> [hint.rule for hint in lint_file("strategy.py")]
        ['centred-window']
    """
    return _lint(read_cells(Path(path)), os.fspath(path))


def _lint(cells: Sequence[Cell], file: str) -> list[Hint]:
    # The cells become one program, so that names carry from each to the next.
    body: list[ast.stmt] = []
    places: list[tuple[int | None, int, str]] = []
    ignores: dict[int, set[str]] = {}
    for cell in cells:
        try:
            tree, source = parse(cell.lines)
        except SyntaxError:
            continue
        body += ast.increment_lineno(tree, len(places)).body
        ignores |= {len(places) + line: names for line, names in _ignores(source)}
        places += [(cell.number, line, code.strip()) for line, code in enumerate(cell.lines, 1)]

    program = Program(ast.Module(body, []))
    hints = {}
    for node in program.expressions:
        for rule in RULES:
            # If an expression is nested too deeply to follow, only its own hint is lost.
            with contextlib.suppress(RecursionError):
                if rule.fires(node, program) and not any(
                    ignores.get(line, set()) & {"*", rule.name} for line in _span(node, program)
                ):
                    number, line, code = places[_line(node) - 1]
                    hint = Hint(rule.name, file, line, code, rule.message, rule.fix, number)
                    hints[_line(node), rule.name] = hint
    return [hints[key] for key in sorted(hints)]


def _line(node: ast.expr) -> int:
    """Return the node's line. In a chain over several lines, that is the method name's."""
    named = node.func if isinstance(node, ast.Call) else node
    return named.end_lineno or named.lineno


def _span(node: ast.expr, program: Program) -> set[int]:
    """Return the lines on which an ignore comment applies to this expression."""
    lines = set(range(_line(node), (node.end_lineno or node.lineno) + 1))
    statement = next(outer for outer in program.ancestors(node) if isinstance(outer, ast.stmt))
    if not hasattr(statement, "body"):
        lines |= {statement.lineno, statement.end_lineno or statement.lineno}
    return lines


def _ignores(source: str) -> Iterator[tuple[int, set[str]]]:
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == tokenize.COMMENT and (found := IGNORE.search(token.string)):
                yield token.start[0], set((found[1] or "*").replace(",", " ").split())
