"""A function's code in a form that paths, comments and line ends do not change."""

import ast
import bisect
import dis
import functools
import inspect
import linecache
import warnings
from types import CodeType
from typing import Any

from backtester.isolation.reach import nested_code

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCAFFOLDING = {"PUSH_NULL", "NOP", "EXTENDED_ARG"}
JUMPS = {*dis.hasjrel, *dis.hasjabs}
STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def canonical_code(code: CodeType) -> Any:
    """Its source, if the source at hand still compiles to it. Otherwise its bytecode."""
    text = "".join(linecache.getlines(code.co_filename))
    shape = _shape(code)
    nodes, shapes = _definitions(text)
    candidates = nodes.get((code.co_firstlineno, code.co_name), [])
    if len(candidates) == 1 and (code.co_firstlineno, shape) in shapes:
        return ast.unparse(candidates[0])
    return instructions(code)


def instructions(code: CodeType) -> Any:
    """Its bytecode, less what depends on whether it was compiled in a file or on its own."""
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
    return steps, code.co_names, code.co_varnames, code.co_argcount, constants


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return _shape(value)
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> tuple[dict[tuple[int, str], list[ast.AST]], set[Any]]:
    """The text's functions by first line and name, and what they compile to."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            # A notebook compiles statement by statement, which gives other bytecode than a file.
            units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
            compiled = [compile(unit, "<source>", "exec", dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError):
        return {}, set()
    nodes: dict[tuple[int, str], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            nodes.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)
    codes = (code for unit in compiled for code in nested_code(unit))
    return nodes, {(code.co_firstlineno, _shape(code)) for code in codes}
