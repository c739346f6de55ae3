"""The user's code as text that paths, comments and Python's version do not change.

That includes the modules that a function imports when it runs, which may not be loaded yet.
"""

import ast
import bisect
import copy
import dis
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from backtester.core.errors import UsageError
from backtester.isolation.origin import is_user_file
from backtester.isolation.reach import nested_code, operands

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCAFFOLDING = {"PUSH_NULL", "NOP", "EXTENDED_ARG"}
JUMPS = {*dis.hasjrel, *dis.hasjabs}
STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

# What decoding and compiling a file can raise, as for an unknown encoding or very deep nesting.
NOT_PYTHON = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError)
IMPORTERS = {"import_module", "__import__"}


def canonical_code(code: CodeType) -> Any:
    """Return the code's source if that still compiles to it, or else its bytecode."""
    text = "".join(linecache.getlines(code.co_filename))
    nodes, compiled = _definitions(text)
    candidates = nodes.get((code.co_firstlineno, code.co_name), [])
    twin = compiled.get((code.co_firstlineno, _shape(code)))
    if twin and len(candidates) > 1:  # lambdas on one line
        candidates = [node for node in candidates if _encloses(node, twin)][-1:]  # the innermost
    return _source_of(candidates[0]) if twin and candidates else instructions(code)


@functools.lru_cache(maxsize=256)  # by the node's identity, which `_definitions` keeps the same
def _source_of(definition: ast.AST) -> str:
    return unparsed(definition)


def unparsed(tree: ast.AST) -> str:
    """Return a syntax tree as ASCII text, since what `ast.unparse` escapes varies by version."""
    try:
        text = ast.unparse(_FormatsAsCalls().visit(copy.deepcopy(tree)))
    except RecursionError:
        raise UsageError(
            f"The code from line {getattr(tree, 'lineno', 1)} on is nested too deeply to be read, "
            "as a sum of hundreds of terms is. Split it into several statements."
        ) from None
    return text.encode("ascii", "backslashreplace").decode()


class _FormatsAsCalls(ast.NodeTransformer):
    """Rewrites f-strings as calls, since each version of Python quotes them differently."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts = [self.visit(part) for part in node.values if getattr(part, "value", None) != ""]
        return ast.Call(ast.Name("<format>"), parts, [])

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        parts = [node.value, ast.Constant(node.conversion), node.format_spec or ast.JoinedStr([])]
        return ast.Call(ast.Name("<field>"), [self.visit(part) for part in parts], [])


def _encloses(function: Any, code: CodeType) -> bool:
    if not isinstance(body := function.body, ast.expr):
        return False
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: Any = (at for at in code.co_positions() if None not in at)
    return any(start <= (top, left) < (bottom, right) <= end for top, bottom, left, right in spans)


def instructions(code: CodeType) -> Any:
    """Return the bytecode, without what differs between compiling in a file and on its own."""
    compiled: Any = dis.Bytecode(code)
    kept = [step for step in compiled if step.opname not in SCAFFOLDING]
    offsets = [step.offset for step in kept]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in JUMPS:
            return bisect.bisect_left(offsets, step.argval)
        if isinstance(step.argval, CodeType):
            return instructions(step.argval)
        return _constant(
            code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        )

    steps = [(step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(step)) for step in kept]
    guards = [[bisect.bisect_left(offsets, at) for at in e[:3]] for e in compiled.exception_entries]
    arguments = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    return steps, guards, code.co_varnames, arguments, code.co_flags & STARRED


def _shape(code: CodeType) -> tuple[Any, ...]:
    constants = tuple(map(_constant, code.co_consts))
    steps = code.co_code, code.co_exceptiontable
    return steps, code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, constants


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return _shape(value)
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> tuple[dict[tuple[int, str], list[ast.AST]], dict[Any, CodeType]]:
    """Return the text's function definitions by first line and name, and their compiled code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            # A notebook compiles statement by statement, which gives other bytecode than a file.
            units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
            compiled = [compile(unit, "<source>", "exec", dont_inherit=True) for unit in units]
    except NOT_PYTHON:
        return {}, {}
    nodes: dict[tuple[int, str], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            nodes.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)
    codes = (code for unit in compiled for code in nested_code(unit))
    return nodes, {(code.co_firstlineno, _shape(code)): code for code in codes}


def imported_by(function: FunctionType) -> Iterator[str]:
    """Yield the dotted names that a function imports. A relative import gives its package."""
    code, namespace = function.__code__, function.__globals__
    if IMPORTERS & operands(code, "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
        yield from (c for part in nested_code(code) for c in part.co_consts if isinstance(c, str))
    for part in nested_code(code) if operands(code, "IMPORT_NAME") else ():
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                home = namespace.get("__package__") or namespace.get("__name__", "")
                yield home if level.argval else step.argval


def sources_of(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the source of the user's modules among `names`, and of theirs, by top-level name."""
    found: dict[str, list[str]] = {}
    waiting = list(names)
    while waiting:
        if (top := waiting.pop().partition(".")[0]) not in found:
            found[top] = []
            for file in _files_of(top):
                text, imports = _parsed(file.read_bytes())
                found[top].append(text)
                waiting += imports
    return {name: texts for name, texts in found.items() if texts}


def _files_of(top: str) -> list[Path]:
    if not top.isidentifier() or top in sys.stdlib_module_names:
        return []
    spec = PathFinder.find_spec(top)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    if spec is None or not is_user_file(folders[0] if folders else str(spec.origin)):
        return []
    files = (file for folder in folders for file in Path(folder).rglob("*.py"))
    kept = sorted(file for file in files if ".ipynb_checkpoints" not in file.parts)
    return kept if folders else [Path(str(spec.origin))]


def _parsed(content: bytes) -> tuple[str, list[str]]:
    """Return a module's code without its comments, and the names that it imports."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
    except NOT_PYTHON:
        return content.hex(), []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return unparsed(tree), names
