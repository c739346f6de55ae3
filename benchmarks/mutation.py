"""Make small changes to the code that handles money, and list those that no test notices.

No file is edited. The tests run once, to learn in which of them each change could matter. Each
mutant then gets a fork of that process, with its code swapped into the loaded functions.
"""

import argparse
import ast
import copy
import gc
import hashlib
import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import types
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from backtester.isolation.memory import limit_memory

ROOT = Path(__file__).resolve().parents[1]
ENGINE_TESTS = (
    "backtester/accounting backtester/execution backtester/markets backtester/risk "
    "backtester/test_engine.py backtester/test_simulation.py backtester/data/test_bar_times.py"
)
# By area: its source under src, and the tests under tests that are run against it.
AREAS = {
    "ledger": (
        "backtester/accounting/ledger.py backtester/accounting/portfolio.py "
        "backtester/accounting/equity.py backtester/accounting/interest.py "
        "backtester/accounting/borrowing.py backtester/accounting/nearest.py "
        "backtester/execution/carry.py backtester/execution/clearing.py",
        ENGINE_TESTS,
    ),
    "margin": (
        "backtester/accounting/buying_power.py backtester/markets/margin.py",
        ENGINE_TESTS,
    ),
    "fills": (
        "backtester/execution/fills.py backtester/execution/matching.py "
        "backtester/execution/exits.py backtester/markets/costs.py",
        ENGINE_TESTS,
    ),
    "limits": (
        "backtester/risk/*.py backtester/accounting/screen.py backtester/execution/watch.py "
        "backtester/execution/totals.py",
        ENGINE_TESTS,
    ),
    "guard": (
        "backtester/live/*.py",
        "backtester/live backtester/agents/guarded/test_brokers.py "
        "backtester/agents/guarded/test_t*.py",
    ),
    "gate": ("verify/gate/*.py", "verify/gate verify/forward/test_gate.py"),
}
SWAPS = {
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt},
    **{ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is},
    **{ast.In: ast.NotIn, ast.NotIn: ast.In, ast.And: ast.Or, ast.Or: ast.And},
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult},
    **{ast.FloorDiv: ast.Mult, ast.Pow: ast.Mult, ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd},
}
OPPOSITES = {"min": "max", "max": "min", "any": "all", "all": "any", "ZERO": "ONE", "ONE": "ZERO"}
DROPPED = (ast.Expr, ast.AugAssign, ast.Raise, ast.Continue, ast.Break, ast.Delete)
HANG_SECONDS = 120
MEMORY_MB = 4_000


@dataclass
class Mutant:
    name: str  # which stays the same when other functions are edited
    module: "Module"
    function: str
    node: ast.AST
    changed: ast.AST
    statement: ast.stmt

    @property
    def occasion(self):
        """What must happen in a test for the change to make any difference."""
        if is_ordering(self.node):
            return self.node, "tie"
        if isinstance(self.node, ast.BoolOp) and self.node in self.module.conditions:
            return self.node, isinstance(self.node.op, ast.Or)
        if condition := condition_of(self.node):
            return condition, not condition_of(self.changed).values[0].value
        return self.statement, "run"


def is_ordering(node):
    match node:
        case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
            return True
    return False


def condition_of(node):
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) | ast.comprehension(ifs=[test]):
            return test
    return None


def variants(node):
    """Yield each changed form of a node."""

    def but(**fields):
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    def disabled(statement):  # its names stay, so a closure keeps its cells
        return ast.If(ast.Constant(False), [statement], [])

    match node:
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                yield but(ops=[*ops[:at], SWAPS[type(op)](), *ops[at + 1 :]])
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in SWAPS:
            yield but(op=SWAPS[type(op)]())
        case ast.UnaryOp(op=ast.Not() | ast.USub() | ast.Invert()):
            yield node.operand
        case ast.Constant(value=bool(value)):
            yield but(value=not value)
        case ast.Constant(value=int(value) | float(value)):
            yield but(value=value + 1)
        case ast.Name(id=name, ctx=ast.Load()) if name in OPPOSITES:
            yield but(id=OPPOSITES[name])
        case ast.Call(func=ast.Name(id="abs")):
            yield node.args[0]
        case ast.If() | ast.IfExp():
            yield but(test=ast.BoolOp(ast.Or(), [ast.Constant(True), node.test]))
            yield but(test=ast.BoolOp(ast.And(), [ast.Constant(False), node.test]))
        case ast.comprehension(ifs=[test]):
            yield but(ifs=[ast.BoolOp(ast.Or(), [ast.Constant(True), test])])
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield disabled(node)
    if isinstance(node, DROPPED) and not isinstance(getattr(node, "value", None), ast.Constant):
        yield disabled(node)


def parts(node, statement):
    """Yield each node with its statement, leaving out messages and annotations."""
    statement = node if isinstance(node, ast.stmt) else statement
    yield node, statement
    if not isinstance(node, ast.JoinedStr | ast.Raise | ast.Assert):
        annotations = getattr(node, "annotation", None), getattr(node, "returns", None)
        for child in ast.iter_child_nodes(node):
            if child not in annotations:
                yield from parts(child, statement)


def rewritten(node, change):
    """Return a copy of a tree, with `change(original, copy)` in the place of each node."""
    if isinstance(node, list):
        return [rewritten(each, change) for each in node]
    if not isinstance(node, ast.AST):
        return node
    new = copy.copy(node)
    vars(new).update({name: rewritten(value, change) for name, value in ast.iter_fields(node)})
    return change(node, new)


def headline(node):
    lines = [line.strip() for line in ast.unparse(node).splitlines()]
    return f"drop {lines[1]}" if lines[0] == "if False:" else lines[0]


class Module:
    """A source file, and the functions that are loaded from it."""

    def __init__(self, path):
        self.name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        self.loaded = importlib.import_module(self.name.removesuffix(".__init__"))
        self.path, self.tree = Path(self.loaded.__file__), ast.parse(path.read_bytes())
        self.conditions = set(map(condition_of, ast.walk(self.tree)))
        self.functions = {}  # each with the code that it had at first

    def units(self):
        """Yield the name and the statements of each function, method and constant."""
        for top in self.tree.body:
            match top:
                case ast.Assign(targets=[ast.Name(name)]) if name.isupper():
                    yield name, [top]
            for node in top.body if isinstance(top, ast.ClassDef) else [top]:
                if isinstance(node, ast.FunctionDef):
                    yield node.name if node is top else f"{top.name}.{node.name}", node.body

    def mutants(self):
        seen = Counter()
        for function, body in self.units():
            for node, statement in (part for each in body for part in parts(each, each)):
                for changed in variants(node):
                    name = f"{self.name} {function}: {headline(node)} -> {headline(changed)}"
                    seen[name] += 1
                    yield Mutant(f"{name} #{seen[name]}", self, function, node, changed, statement)

    def install(self, tree):
        """Give the loaded functions their code in this tree."""
        codes, found = [compile(ast.fix_missing_locations(tree), self.path, "exec")], {}
        for code in codes:
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
            found[code.co_qualname, code.co_firstlineno] = code
        for function, code in self.functions.items():
            if code.co_name != "<lambda>":  # several may share a line
                function.__code__ = found[code.co_qualname, code.co_firstlineno]

    def report_to(self, seen):
        """Make the functions add to `seen` each statement run, condition's outcome and tie."""
        noted, lefts = [], {}

        def note(number, kind, value):
            node = noted[number]
            if kind == "left":
                lefts[node] = value
            elif kind != "right":
                seen.add((node, kind or bool(value)))
            elif np.any(lefts[node] == value):
                seen.add((node, "tie"))
            return value

        def noting(node, kind, value):
            noted.append(node)
            given = [ast.Constant(len(noted) - 1), ast.Constant(kind), value]
            return ast.Call(ast.Name("note__", ast.Load()), given, [])

        def reporting(node, new):
            if is_ordering(node):
                new.left = noting(node, "left", new.left)
                new.comparators = [noting(node, "right", *new.comparators)]
            if node in self.conditions:
                return noting(node, None, new)
            if node in inside and isinstance(node, ast.stmt):
                return ast.If(noting(node, "run", ast.Constant(True)), [new], [])
            return new

        statements = (s for _, body in self.units() for s in body if s not in self.tree.body)
        inside = {node for statement in statements for node in ast.walk(statement)}
        self.loaded.note__ = note
        self.install(rewritten(self.tree, reporting))

    def mutate(self, mutant):
        def change(node, new):
            return mutant.changed if node is mutant.node else new

        if mutant.statement not in self.tree.body:
            at, body = mutant.statement.lineno, self.tree.body
            body = [rewritten(n, change) if n.lineno <= at <= n.end_lineno else n for n in body]
            return self.install(ast.Module(body, []))
        name, values = mutant.function, vars(self.loaded)
        tree = ast.fix_missing_locations(ast.Expression(rewritten(mutant.statement, change).value))
        old, new = values[name], eval(compile(tree, self.path, "eval"), values)
        for key, module in list(sys.modules.items()):
            if key.startswith(("backtester.", "verify.")) and vars(module).get(name) is old:
                setattr(module, name, new)
        return None


class Tester:
    """A pytest plugin that takes the place of its loop over the tests."""

    def __init__(self, modules, mutants, flags, scratch):
        self.modules, self.mutants, self.flags, self.scratch = modules, mutants, flags, scratch
        self.tests_of, self.cost = defaultdict(set), {}  # by occasion, and in CPU seconds
        self.killers = defaultdict(Counter)  # by function
        self.outcomes, self.caches, self.is_fork = {}, [], False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if self.is_fork and call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)  # to describe the failure would cost more than the test did

    def pytest_runtestloop(self, session):
        if not session.testsfailed:
            self.trace(session.items)
        if session.testsfailed:
            raise session.Failed("The tests fail without any mutant.")
        gc.collect()
        gc.freeze()
        for mutant in self.mutants:
            self.outcomes[mutant.name] = outcome = self.judge(mutant)
            print(json.dumps([mutant.name, outcome]), file=self.flags.record, flush=True)
        # A kill is real only if the same test passes in a fork whose code is unchanged.
        killers = {test for tests in self.killers.values() for test in tests}
        if failed := self.first_failure(None, [t for t in session.items if t in killers]):
            self.outcomes.clear()
            raise session.Failed(f"{failed.nodeid} fails in a fork without any mutant.")
        return True

    def trace(self, tests):
        reached, by_file = set(), {str(module.path): module for module in self.modules}
        names = {module.name for module in self.modules}
        for thing in gc.get_objects():
            if type(thing) is types.FunctionType and thing.__code__.co_filename in by_file:
                by_file[thing.__code__.co_filename].functions[thing] = thing.__code__
            elif hasattr(type(thing), "cache_clear") and thing.__module__ in names:
                self.caches.append(thing)
        for module in self.modules:
            module.report_to(reached)
        for test, following in zip(tests, [*tests[1:], None], strict=True):
            started = cpu_seconds()
            self.run(test, following)
            self.cost[test] = cpu_seconds() - started
            while reached:
                self.tests_of[reached.pop()].add(test)
        for module in self.modules:
            module.install(module.tree)

    def run(self, test, following):
        for cache in self.caches:
            cache.cache_clear()
        test.config.hook.pytest_runtest_protocol(item=test, nextitem=following)

    def covering(self, mutant):
        if mutant.statement not in mutant.module.tree.body:
            return self.tests_of[mutant.occasion]
        uses = [each for each in self.tests_of if mutant.function in names_in(each[0])]
        return {test for occasion in uses for test in self.tests_of[occasion]}

    def judge(self, mutant):
        if not (covering := self.covering(mutant)):
            return "not reached"
        killers, chosen, left = self.killers[mutant.module, mutant.function], [], self.flags.seconds
        for test in self.likeliest_first(covering, killers):
            if not chosen or self.cost[test] <= left:
                chosen.append(test)
                left -= self.cost[test]
        if killer := self.first_failure(mutant, chosen):
            killers[killer] += 1
            return "killed"
        return "survived" if len(chosen) == len(covering) else "survived the quickest"

    def likeliest_first(self, tests, killers):
        """Prefer a test that is quick, that has killed nearby, and that is unlike those before."""
        ranks, cases = {}, Counter()
        for test in sorted(tests, key=self.cost.get):
            cases[test.function] += 1
            ranks[test] = self.cost[test] * cases[test.function] / (1 + 10 * killers[test])
        return sorted(ranks, key=ranks.get)

    def first_failure(self, mutant, tests):
        """Run the tests in a fork, and return the one that failed, crashed or hung, if any."""
        for folder in self.scratch.iterdir():
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
        with tempfile.TemporaryFile(buffering=0) as begun:
            if not (child := os.fork()):
                try:
                    self.run_in_fork(mutant, tests, begun)
                    os._exit(0)
                finally:
                    os._exit(1)
            _, status = os.waitpid(child, 0)
            count = begun.seek(0, os.SEEK_END)
        if status and not count:
            raise RuntimeError(f"Cannot apply {mutant.name}.")
        return tests[count - 1] if status else None

    def run_in_fork(self, mutant, tests, begun):
        self.is_fork = True
        limit_memory(MEMORY_MB)
        if mutant:
            mutant.module.mutate(mutant)
        for test, following in zip(tests, [*tests[1:], None], strict=False):
            begun.write(b".")
            signal.setitimer(signal.ITIMER_PROF, 3 + 5 * self.cost[test])
            signal.alarm(HANG_SECONDS)
            self.run(test, following)

    def pytest_report_teststatus(self, report):
        return None if report.failed else ("", "", "")


def names_in(statement):
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def paths(folder, patterns):
    return [path for each in patterns.split() for path in sorted((ROOT / folder).glob(each))]


def sample(mutants, flags):
    """Choose by each mutant's name, so that an edit elsewhere leaves the sample as it was."""

    def rank(mutant):
        return hashlib.sha256(f"{flags.seed} {mutant.name}".encode()).digest()

    chosen = {mutant.name for mutant in sorted(mutants, key=rank)[: flags.sample]}
    return [mutant for mutant in mutants if mutant.name in chosen]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="+", choices=AREAS)
    parser.add_argument("--sample", type=int, help="mutants from each area, if not all")
    parser.add_argument("--seed", type=int, default=0, help="of the sample")
    parser.add_argument("--seconds", type=float, default=0.6, help="of tests, for each mutant")
    parser.add_argument(
        "--record",
        type=lambda path: Path(path).open("a+"),  # noqa: SIM115
        default=os.devnull,
        help="a file for the outcomes. Mutants that it shows as killed are not tried again",
    )
    flags = parser.parse_args()
    flags.record.seek(0)
    outcomes = dict(map(json.loads, flags.record))
    modules = {area: [*map(Module, paths("src", AREAS[area][0]))] for area in flags.areas}
    every = {area: [m for each in modules[area] for m in each.mutants()] for area in modules}
    chosen = {area: sample(mutants, flags) for area, mutants in every.items()}
    untried = [m for area in chosen for m in chosen[area] if outcomes.get(m.name) != "killed"]
    tests = {str(path): 0 for area in flags.areas for path in paths("tests", AREAS[area][1])}
    with tempfile.TemporaryDirectory() as scratch:
        tester = Tester([m for ms in modules.values() for m in ms], untried, flags, Path(scratch))
        options = ["-q", "-m", "not heavy", "-p", "no:cacheprovider", f"--basetemp={scratch}"]
        if status := pytest.main([*options, *tests], plugins=[tester]):
            return status
    outcomes |= tester.outcomes
    for area, mutants in chosen.items():
        alive = [mutant for mutant in mutants if outcomes[mutant.name] != "killed"]
        for mutant in alive:
            print(f"{outcomes[mutant.name]}, line {mutant.statement.lineno} of {mutant.name}")
        killed = len(mutants) - len(alive)
        print(f"{area}: {killed} of {len(mutants)} killed, out of {len(every[area]):,} mutants")
    print(f"{cpu_seconds():.0f} CPU seconds")
    return 0


if __name__ == "__main__":
    sys.exit(main())
