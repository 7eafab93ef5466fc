"""A pytest plugin that keeps results across interrupted runs, and reports on them all.

A test gives its figures to ``record_property``. Those of one file are added up.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict

import pytest

from tpukit_hdl.files import write_file

PAGE = "docs/signoff.md"
# What any result may depend on. A change to it starts the run afresh.
_SOURCES = (
    *("hdl", "sim", "tb", "fpga", "host", "benchmarks", "examples"),
    *("pyproject.toml", "tests/conftest.py", "tests/support"),
)
# The modules whose tests take minutes each. They start first, so that none is left to run alone at
# the end.
_LONGEST = (
    *("tb/test_benches", "signoff/test_coverage", "fpga/test_netlist", "signoff/test_soak"),
    *("fpga/test_build_bare", "fpga/test_build_figures", "hdl/test_equivalence"),
    *("host/test_generate", "signoff/test_mutation"),
)
# The options of pytest that leave tests out. A run with any of them does not rewrite the page.
_SELECTORS = ("keyword", "deselect", "ignore", "ignore_glob")
_FIGURES = re.compile(r"(<!-- figures: begin -->\n).*?(<!-- figures: end -->)", re.S)

# The rows of the page's table: a check, the file in tests/signoff that makes it, and its figure.
_CHECKS = (
    ("[Proofs](#proofs)", "proofs", "All {proofs} pass, {unbounded} of them unbounded"),
    ("[Test plan](#test-plan)", "coverage", "All {points:,} points are hit"),
    (
        "[Line coverage](#test-plan)",
        "coverage",
        "{edge8_hit:,} of {edge8_lines:,} blocks and branches on `edge8`; "
        "{everything_hit:,} of {everything_lines:,} with every option",
    ),
    ("[Planted faults](#planted-faults)", "planted", "All {caught} are caught"),
    (
        "[Mutation](#mutation)",
        "mutation",
        "{caught} of {mutants} mutants are caught; the others are equivalent",
    ),
    (
        "[Soak](#soak) on Verilator",
        "soak",
        "{programs:,} programs, with {resets:,} resets or aborts in mid-run: {cycles:,} cycles",
    ),
    (
        "Soak in cocotb lock-step",
        "soak",
        "{lock_step_programs:,} programs, with {lock_step_resets} resets: "
        "{lock_step_cycles:,} cycles",
    ),
    ("[Icarus Verilog](#a-second-simulator)", "icarus", "{inferences} inferences are exact"),
)


class Ledger:
    """Each result is a line of a file that is named after the sources' contents.

    The line also holds a fingerprint of the test's own files, so that an edit to one test module
    repeats that module alone.
    """

    def __init__(self, config, folder):
        self._root, self._folder = config.rootpath, folder
        # With pytest-xdist, workers collect the tests and the first process hears the results.
        self._is_worker = hasattr(config, "workerinput")
        sources = _fingerprint(self._root, [self._root / name for name in _SOURCES])
        self._path = folder / f"results-{sources}.jsonl"
        self._modules = _module_fingerprints(self._root)
        self._plan = self._path.with_suffix(".plan")
        self._whole = config.args_source != pytest.Config.ArgsSource.ARGS
        self._whole &= config.option.markexpr == "signoff"
        self._whole &= not any(config.getoption(name) for name in _SELECTORS)
        self._running = {}
        folder.mkdir(parents=True, exist_ok=True)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        write_file(self._plan, json.dumps([item.nodeid for item in items]))
        passed = {test for test, r in self._results().items() if r["outcome"] == "passed"}
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = sorted((item for item in items if item.nodeid not in passed), key=_turn)

    def pytest_runtest_logreport(self, report):
        """A test has passed only once its teardown has."""
        if self._is_worker:
            return
        result = self._running.setdefault(report.nodeid, {"outcome": "passed", "seconds": 0})
        result["seconds"] += report.duration
        if not report.passed and result["outcome"] != "failed":
            result["outcome"] = report.outcome
        if report.when == "call":
            result["ran"] = True
        # An interrupted test is torn down too, but has no result.
        if report.when == "teardown" and (result.get("ran") or result["outcome"] != "passed"):
            result |= {
                "test": report.nodeid,
                "seconds": round(result["seconds"], 1),
                "module": self._modules[_file_of(report.nodeid)],
                "figures": dict(report.user_properties),
            }
            with self._path.open("a", encoding="utf-8") as file:
                # The newline comes first, to close any line that a killed run left unfinished.
                file.write("\n" + json.dumps(result))

    def pytest_sessionfinish(self, session, exitstatus):
        if self._is_worker or not self._plan.exists():
            return
        known, plan = self._results(), json.loads(self._plan.read_text(encoding="utf-8"))
        missing = {"outcome": "not run", "seconds": 0, "figures": {}}
        results = {test: known.get(test, missing) for test in plan}
        finished = all(r["outcome"] in ("passed", "skipped") for r in results.values())
        if plan and finished and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # An earlier run has done it all.
        figures = _figures(results)
        write_file(self._folder / "report.md", _report(results, figures))
        if self._whole and session.exitstatus == pytest.ExitCode.OK and finished:
            page = self._root / PAGE
            text = page.read_text(encoding="utf-8")
            write_file(page, _FIGURES.sub(lambda found: found[1] + figures + found[2], text))

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.write_line(f"The report is {self._folder / 'report.md'}")

    def _results(self):
        """The latest result of each test, as its module now stands."""
        lines = self._path.read_text(encoding="utf-8").splitlines() if self._path.exists() else []
        results = {}
        for line in lines:
            try:
                result = json.loads(line)
            except json.JSONDecodeError:
                continue
            if result["module"] == self._modules.get(_file_of(result["test"])):
                results[result["test"]] = result
        return results


def _file_of(test):
    return test.partition("::")[0]


def _turn(item):
    module = _file_of(item.nodeid).removeprefix("tests/").removesuffix(".py")
    return _LONGEST.index(module) if module in _LONGEST else len(_LONGEST)


def _module_fingerprints(root):
    """For each test module, that of its text and of the data files in its folder."""
    fingerprints = {}
    for module in (root / "tests").rglob("test_*.py"):
        beside = [path for path in module.parent.iterdir() if path.suffix != ".py"]
        data = [path for path in beside if not any(path.glob("*.py"))]
        name = module.relative_to(root).as_posix()
        fingerprints[name] = _fingerprint(root, [module, *sorted(data)])
    return fingerprints


def _fingerprint(root, sources):
    digest = hashlib.sha256()
    for source in sources:
        for path in sorted([source, *source.rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _figures(results):
    totals, unfinished = defaultdict(Counter), set()
    for test, result in results.items():
        totals[_file_of(test)].update(result["figures"])
        if result["outcome"] not in ("passed", "skipped"):
            unfinished.add(_file_of(test))
    rows = ["| Check | Figure |", "|---|---|"]
    for title, name, template in _CHECKS:
        file = f"tests/signoff/test_{name}.py"
        measured = totals[file] and file not in unfinished
        rows.append(f"| {title} | {template.format_map(totals[file]) if measured else 'None'} |")
    outcomes = Counter(result["outcome"] for result in results.values())
    hours = sum(result["seconds"] for result in results.values()) / 3600
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
    return "\n".join([*rows, f"| All tests | {counts}, in {hours:.1f} hours of test time |", ""])


def _report(results, figures):
    files = defaultdict(Counter)
    for test, result in results.items():
        files[_file_of(test)].update({result["outcome"]: 1, "seconds": result["seconds"]})
    columns = ("passed", "failed", "skipped", "not run", "seconds")
    lines = ["# Sign-off report", "", figures, f"| File | {' | '.join(columns)} |"]
    lines.append("|---" + "|---:" * len(columns) + "|")
    for file, counts in files.items():
        lines.append(f"| `{file}` | {' | '.join(f'{counts[c]:,.0f}' for c in columns)} |")
    failed = [f"- `{test}`" for test, result in results.items() if result["outcome"] == "failed"]
    return "\n".join([*lines, *(["", "## Failed", "", *failed] if failed else []), ""])
