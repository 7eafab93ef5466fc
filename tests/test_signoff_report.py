"""``make signoff`` goes on where it was interrupted, and the docs take their figures from it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.signoff import _LONGEST

TESTS = Path(__file__).parent
SETTINGS = """
[tool.pytest.ini_options]
testpaths = ["tests"]
pythonpath = ["tests"]
markers = ["signoff"]
"""
CHECKS = """
import os, pathlib, pytest

@pytest.mark.signoff
@pytest.mark.parametrize("number", range(3))
def test_fault(number, record_property):
    with open("ran", "a") as log:
        log.write(str(number))
    if number == 1 and pathlib.Path("interrupt").exists():
        raise KeyboardInterrupt
    assert not (number == 2 and pathlib.Path("fail").exists())
    record_property("caught", 1)
"""
PAGE = "<!-- figures: begin -->\nstale\n<!-- figures: end -->\n"


def test_the_modules_that_start_first_exist():
    assert [name for name in _LONGEST if not (TESTS / f"{name}.py").exists()] == []


@pytest.mark.parametrize("workers", ["0", pytest.param("2", marks=pytest.mark.signoff)])
def test_a_run_resumes_and_fills_the_page_once_all_has_passed(tmp_path, workers):
    for name, text in {
        "pyproject.toml": SETTINGS,
        "docs/signoff.md": PAGE,
        "tests/signoff/test_planted.py": CHECKS,
        "tests/support/signoff.py": (TESTS / "support/signoff.py").read_text(),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(TESTS / "conftest.py", tmp_path / "tests")
    page, report, ran = (tmp_path / name for name in ("docs/signoff.md", "out/report.md", "ran"))

    def signoff(*marks, workers=workers, options=()):
        for mark in ("interrupt", "fail"):
            (tmp_path / mark).unlink(missing_ok=True)
        for mark in marks:
            (tmp_path / mark).touch()
        ran.write_text("")
        command = [sys.executable, "-m", "pytest", "-m", "signoff", "-n", workers, "--report=out"]
        status = subprocess.run([*command, *options], cwd=tmp_path).returncode
        return status, "".join(sorted(ran.read_text()))

    assert signoff("interrupt", workers="0") == (pytest.ExitCode.INTERRUPTED, "01")
    assert "2 not run, 1 passed" in report.read_text()
    assert signoff("fail") == (pytest.ExitCode.TESTS_FAILED, "12")
    assert "- `tests/signoff/test_planted.py::test_fault[2]`" in report.read_text()
    assert signoff(options=["--deselect=tests/signoff/test_planted.py::test_fault[2]"]) == (0, "")
    assert page.read_text() == PAGE
    assert signoff() == (0, "2")
    assert "All 3 are caught" in page.read_text()
    assert signoff() == (0, "")

    for changed, repeated in {
        "tests/signoff/test_other.py": "",
        "tests/signoff/test_planted.py": "012",
        "tests/signoff/planted.toml": "012",
        "tests/support/helper.py": "012",
    }.items():
        with (tmp_path / changed).open("a") as file:
            file.write("# changed\n")
        assert signoff() == (0, repeated)
