import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.io import sources
from foldstack.io.discovery import find_inputs, find_source, has_inputs
from foldstack.io.raw_table import read_table

TABLE = b"id,x\n1,2\n"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def fill(root, files):
    for name, data in (files if isinstance(files, dict) else dict.fromkeys(files, TABLE)).items():
        (root / "input" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "input" / name).write_bytes(data)
    return Folder(root)


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "test.csv", "gender_submission.csv"),
        ("TRAIN.CSV", "Test.TSV", "SampleSubmission.csv"),
        ("Train_UWu5bXk.csv", "Test_u94Q5KV.csv", "Sample_Submission_Tm9Lura.csv"),
        ("training.csv", "testing.csv", "sampleSubmission.csv"),
        ("cs-training.csv", "cs-test.csv", "sampleEntry.csv"),
        ("train_data.csv", "testData.csv", "submission_format.csv"),
        ("application_train.csv", "application_test.csv", "sample.csv"),
    ],
)
def test_names_that_competitions_use(tmp_path, names):
    found = find_inputs(fill(tmp_path, [*names, "latest_constraints.csv", "._train.csv"]))
    assert (found.train.name, found.test.name, found.sample.name) == names


def test_the_plain_name_wins_over_a_longer_one(tmp_path):
    found = find_inputs(fill(tmp_path, ["train.csv", "train_extra.csv", "test.csv"]))
    assert (found.train.name, found.sample) == ("train.csv", None)


def test_a_tie_is_settled_in_the_settings(tmp_path):
    fill(tmp_path, ["train_identity.csv", "train_transaction.csv", "test.csv"])
    with pytest.raises(InputError, match=r'train_identity.csv, train_transaction.csv.*competition.toml.*train = "'):
        find_inputs(Folder(tmp_path))
    assert find_inputs(Folder(tmp_path), train="train_transaction").train.name == "train_transaction.csv"
    with pytest.raises(InputError, match="Did you mean 'train_identity.csv'"):
        find_inputs(Folder(tmp_path), train="train_identiy.csv")


def test_a_namesake_in_another_folder_is_not_taken_for_the_unpacked_file(tmp_path):
    fill(tmp_path, {"c.zip": zipped({"train.csv": TABLE, "test.csv": TABLE}), "original/train.csv": TABLE})
    with pytest.raises(InputError, match="c.zip/train.csv, original/train.csv"):
        find_inputs(Folder(tmp_path))
    assert find_inputs(Folder(tmp_path), train="c.zip/train.csv").train.member == "train.csv"


def test_a_missing_file_is_named(tmp_path):
    assert not has_inputs(fill(tmp_path, ["README.md", ".gitkeep"]))
    assert has_inputs(fill(tmp_path, ["train.xlsx"]))
    with pytest.raises(InputError, match="no train file.*as CSV"):
        find_inputs(Folder(tmp_path))


@pytest.mark.parametrize(
    ("ending", "pack"),
    [
        (".gz", gzip.compress),
        (".xz", lzma.compress),
        (".bz2", bz2.compress),
        (".zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        (".zip", lambda data: zipped({"train.csv": data, "__MACOSX/._train.csv": b"x"})),
    ],
)
def test_compressed_files_whole_and_cut_short(tmp_path, ending, pack):
    source = find_source(fill(tmp_path, {f"train.csv{ending}": pack(TABLE)}), "train.csv")
    assert read_table(source).to_dict("list") == {"id": ["1"], "x": ["2"]}
    source.path.write_bytes(pack(TABLE)[:-9])
    with pytest.raises(InputError, match="train.csv.* Download it again"):
        read_table(source)


def test_the_downloaded_zip_with_zips_inside(tmp_path):
    inner = {"data/train.csv.zip": zipped({"train.csv": TABLE}), "test.zip": zipped({"test.csv": TABLE})}
    found = find_inputs(fill(tmp_path, {"contest.zip": zipped(inner)}))
    assert read_table(found.train).shape == read_table(found.test).shape == (1, 2)
    assert [path.name for path in (tmp_path / "input").iterdir()] == ["contest.zip"]


@pytest.mark.parametrize("place", ["", "contest/"])
def test_a_zip_beside_its_unpacked_files(tmp_path, place):
    files = {"train.csv": TABLE, "test.csv": TABLE}
    found = find_inputs(fill(tmp_path, {"contest.zip": zipped(files), **{place + name: TABLE for name in files}}))
    assert found.train.path == tmp_path / f"input/{place}train.csv"


@pytest.mark.parametrize("name", ["train.csv.gz", "train.csv.zip"])
def test_a_bomb_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sources, "EXEMPT_BYTES", 2**20)
    zeros = b"0" * 2**23
    fill(tmp_path, {name: gzip.compress(zeros) if name.endswith("gz") else zipped({"train.csv": zeros})})
    with pytest.raises(InputError, match="500 times its packed size"):
        read_table(sources.Source(tmp_path / "input" / name))
