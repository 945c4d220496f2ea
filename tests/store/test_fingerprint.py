"""Which files a fingerprint covers: those that were really executed or read."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

from foldstack.core.cache import cached
from foldstack.core.fingerprint import Fingerprint, code_digest
from foldstack.core.folder import Folder
from foldstack.core.user_code import load_module

FILES = ("input/2023/shops.csv", "input/2024/shops.csv", "input/big.parquet", "input/v.npy", "other/notes.csv")
SHOPS_2023, SHOPS_2024, PARQUET, NPY, NOTES = FILES


def fill(folder, name, value):
    path = folder.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"shop": [1, 2], "size": value})
    writers = {".csv": table.to_csv, ".parquet": table.to_parquet, ".npy": lambda path: np.save(path, table.to_numpy())}
    writers[path.suffix](path)


def fingerprint_of_running(folder, code):
    folder.src.mkdir(exist_ok=True)
    head = f"import numpy as np, pandas as pd\nfrom pathlib import Path\nROOT = Path({str(folder.root)!r})\n"
    (folder.src / "features.py").write_text(head + code)
    return Fingerprint(files=load_module(folder, folder.features_file).log.files)


@pytest.mark.parametrize(
    ("code", "watched"),
    [
        ("from foldstack import read_input\nread_input(f'{2000 + 24}/' + 'shops.csv')", {SHOPS_2024}),
        ("np.load(ROOT / 'input' / ('v' + '.npy'))", {NPY}),
        ("pd.read_parquet(str(ROOT / 'input' / 'big') + '.parquet')", {PARQUET}),
        ("from pandas import read_parquet\nread_parquet(path=ROOT / 'input/big.parquet')", {PARQUET}),
        ("pd.read_csv(ROOT / 'other/notes.csv', engine='pyarrow')", {NOTES}),
        ("[pd.read_csv(path) for path in ROOT.glob('input/*/*.csv')]", {SHOPS_2023, SHOPS_2024}),
        ("name = 'shops.csv'  # named, but never read", set()),
        (
            "from concurrent.futures import ThreadPoolExecutor\n"
            "list(ThreadPoolExecutor(4).map(pd.read_csv, ROOT.rglob('*.csv')))",
            {SHOPS_2023, SHOPS_2024, NOTES},
        ),
        ("import pyarrow.parquet as pq\npq.read_table(ROOT / 'input' / ('big' + '.parquet'))", set(FILES) - {NOTES}),
    ],
)
def test_an_edit_counts_only_in_a_file_that_was_read(tmp_path, code, watched):
    folder = Folder(tmp_path)
    for name in FILES:
        fill(folder, name, 1)
    for name in FILES:
        saved = fingerprint_of_running(folder, code)
        fill(folder, name, 2)
        assert (saved.first_change(folder, Fingerprint()) is not None) == (name in watched), name


@pytest.mark.parametrize(
    "code",
    [
        "list((ROOT / 'input').glob('*.csv'))",
        "try: open(ROOT / 'input/new.csv')\nexcept OSError: pass",
        "(ROOT / 'input/new.csv').exists()",
        "import os\nos.path.isfile(f'{ROOT}/input/new.csv')",
    ],
)
def test_a_file_that_was_looked_for_counts_once_it_appears(tmp_path, code):
    folder = Folder(tmp_path)
    fill(folder, NPY, 1)
    saved = fingerprint_of_running(folder, code)
    assert saved.first_change(folder, Fingerprint()) is None
    fill(folder, "input/new.csv", 1)
    assert saved.first_change(folder, Fingerprint())


@pytest.mark.parametrize("writing", ["(ROOT / 'log').write_text('a')", "os.system(f'sleep 0.1; echo a > {ROOT}/log')"])
def test_the_codes_own_output_is_not_an_input(tmp_path, writing):
    saved = fingerprint_of_running(Folder(tmp_path), f"import os\n{writing}\n(ROOT / 'log').read_text()")
    assert list(saved.files) == ["src/features.py"]


@pytest.mark.parametrize("directory", ["tempfile.mkdtemp(dir=ROOT.parent)", "ROOT / 'checkpoints'"])
def test_a_directory_that_the_code_created_is_not_an_input(tmp_path, directory):
    code = (
        f"import shutil, tempfile\nsaved = Path({directory})\n(saved / 'epoch').mkdir(parents=True)\n"
        "(saved / 'epoch/weights').write_text('a')\nlist(saved.rglob('*'))\nshutil.rmtree(saved)"
    )
    assert list(fingerprint_of_running(Folder(tmp_path), code).files) == ["src/features.py"]


def test_a_module_counts_however_it_was_imported_and_its_bytecode_is_never_trusted(tmp_path):
    folder = Folder(tmp_path)
    (helper := folder.src / "tools/helper.py").parent.mkdir(parents=True)
    for value in (1, 2):
        helper.write_text(f"VALUE = {value}\n")
        os.utime(helper, (1e9, 1e9))
        saved = fingerprint_of_running(
            folder, f"import importlib\nassert importlib.import_module('tools.hel' + 'per').VALUE == {value}"
        )
    helper.write_text("VALUE = 3\n")
    assert str(saved.first_change(folder, Fingerprint())) == "tools/helper.py has changed"


def test_comments_docstrings_and_layout_do_not_count():
    plain = code_digest(b"def f(a):\n    return a + 1\n")
    assert plain == code_digest(b'"""Notes."""\ndef f( a ):\n    """More."""\n    return (a+1)  # why\n')
    assert plain != code_digest(b"def f(a):\n    return a + 1.0\n")
    assert plain == "f51f52e399eb13fb"  # saved results hold it, and a kernel checks it under another Python


def test_a_cached_value_is_computed_again_only_when_stale_or_damaged(tmp_path):
    folder, path, calls = Folder(tmp_path), tmp_path / "oof/.cache/value.bin", []

    def value():
        return cached(folder, path, Fingerprint(), lambda: calls.append(1) or (tmp_path / "source").read_text())

    (tmp_path / "source").write_text("a")
    assert (value(), value(), len(calls)) == ("a", "a", 1)
    (tmp_path / "source").write_text("b")
    assert (value(), len(calls)) == ("b", 2)
    path.write_bytes(path.read_bytes()[:-3])
    assert (value(), value(), len(calls)) == ("b", "b", 3)


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("ours/src/helper.py", "exec(FILE.read_text())"),
        ("ours/src/20_other.py", "import runpy\nVALUE = runpy.run_path(str(FILE))['VALUE']"),
        (
            "ours/lib/helper.py",
            "from importlib.util import *\nspec = spec_from_file_location('helper', FILE)\n"
            "spec.loader.exec_module(helper := module_from_spec(spec))\nVALUE = helper.VALUE",
        ),
        ("ours/helper.py", "import sys\nsys.path.append(f'{ROOT}/src/..')\nfrom helper import VALUE"),
        ("ours/src/lib/helper.py", "import sys\nsys.path.append(str(FILE.parent))\nfrom helper import VALUE"),
        ("common/tools/helper.py", "import sys\nsys.path.append(str(FILE.parents[1]))\nfrom tools.helper import VALUE"),
    ],
)
def test_code_counts_wherever_it_lies_and_however_it_is_executed(tmp_path, monkeypatch, file, code):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder, path = Folder(tmp_path / "ours"), tmp_path / file
    folder.root.mkdir()
    path.parent.mkdir(parents=True, exist_ok=True)
    for value in (1, 22):
        path.write_text(f"VALUE = {value}\n")
        saved = fingerprint_of_running(folder, f"FILE = Path({str(path)!r})\n{code}\nassert VALUE == {value}")
        assert saved.first_change(folder, Fingerprint()) is None
        path.write_text("VALUE = 3\n")
        assert saved.first_change(folder, Fingerprint())
