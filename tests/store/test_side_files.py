"""Which files in input/ a result depends on."""

import pytest

from foldstack.core.folder import Folder
from foldstack.store.sources import Sources

FILES = ("2023/shops.csv", "2024/shops.csv", "more/Prices.v2.csv", "more/vectors.npy", "notes.bin")


@pytest.mark.parametrize(
    ("code", "watched"),
    [
        ("read_input('2023/shops.csv'), read_input('2024/shops.csv')", {"2023/shops.csv", "2024/shops.csv"}),
        ("read_input('prices.v2')", {"more/Prices.v2.csv"}),
        ("np.load(INPUT / 'more' / 'vectors.npy')", {"more/vectors.npy"}),
        ("INPUT.rglob('*.csv')", set(FILES) - {"more/vectors.npy"}),
    ],
)
def test_an_edit_counts_only_in_a_file_that_the_code_may_read(tmp_path, code, watched):
    folder = Folder(tmp_path)
    for path in (folder.src / "features.py", *(folder.input / name for name in FILES)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    for name in FILES:
        before = Sources(folder).of(None)
        (folder.input / name).write_text("edited")
        assert (Sources(folder).of(None) != before) == (name in watched), name
