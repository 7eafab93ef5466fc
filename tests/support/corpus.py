"""Published models with their expected outputs, in the folder that TPUKIT_CORPUS names."""

import os
from pathlib import Path

import pytest

_ABSENT = "TPUKIT_CORPUS does not name a folder of published models"


def corpus_folder():
    """The path is absolute, because some tests hand it to programs that run in another folder."""
    return Path(os.environ.get("TPUKIT_CORPUS") or pytest.skip(_ABSENT)).resolve()


def corpus_models(suffix, groups=("models", "layers")):
    """Parameters for a test: each folder that holds ``model<suffix>``, or one skip."""
    if not os.environ.get("TPUKIT_CORPUS"):
        return [pytest.param(None, id="corpus", marks=pytest.mark.skip(reason=_ABSENT))]
    root = corpus_folder()
    files = [file for group in groups for file in sorted(root.glob(f"{group}/*/model{suffix}"))]
    assert files, f"TPUKIT_CORPUS={root} holds no {suffix} models"
    return [pytest.param(file.parent, id=file.parent.name) for file in files]
