import numpy as np
import pandas as pd
import pytest
from helpers import Contest, rows, split

from foldstack import InputError, load_competition
from foldstack.features.alignment import align_with_training
from foldstack.features.custom import TEXT, with_own_features
from foldstack.features.dataset import build_dataset
from foldstack.folds.fold_file import ensure_folds


@pytest.fixture(scope="module")
def competition(tmp_path_factory):
    contest = Contest(tmp_path_factory.mktemp("alignment"))
    shops = [f"s{shop}" for shop in np.random.default_rng(1).integers(0, 30, 600)]
    contest.write(*split(rows(600).assign(city=np.resize(["Bern", "Oslo", "Rome"], 600), shop=shops)))
    return load_competition(contest.folder, metric="auc")


@pytest.fixture(params=[False, True], ids=["arrays", "frame"])
def aligned(request, competition):
    """The feature `mine` of the test rows in training, and of new rows that copy the test rows and add others."""
    known = pd.concat([competition.train, competition.test], ignore_index=True)
    others = known[:150].assign(x1=lambda table: table.x1 + 0.3, city=pd.array(["Aden", "Oslo"] * 75, TEXT))

    def align(feature, **options):
        def with_feature(table):
            ids = pd.Series(table.index.astype(str), name="id")
            return with_own_features(table, ids, [lambda rows: rows.assign(mine=feature)], ())

        trained_on = with_feature(known)
        data = build_dataset("key", competition, ensure_folds(competition), trained_on, request.param)
        frame = with_feature(pd.concat([known, competition.test, others], ignore_index=True))
        mine = align_with_training(data, frame, competition.train, **options).mine
        return trained_on.mine[500:].to_numpy(), mine[600:700].to_numpy(), mine[700:]

    return align


def test_a_feature_of_the_row_alone_passes_in_silence(aligned, capsys):
    before, after, _ = aligned(lambda rows: 1e9 + rows.x1 / rows.x2)
    assert (before == after).all() and "mine" not in capsys.readouterr().out


def test_a_new_category_does_not_shift_the_codes_of_the_others(aligned, capsys):
    before, after, others = aligned(lambda rows: rows.city.astype("category").cat.codes)
    assert (before == after).all()
    assert others[::2].isna().all() and (others[1::2] == 1).all()  # Aden is not taken for Bern
    assert "'mine'" in capsys.readouterr().out


@pytest.mark.parametrize(
    "feature",
    [
        lambda rows: (rows.x1 - rows.x1.mean()) / rows.x1.std(),
        lambda rows: rows.groupby("shop").x1.transform("size"),
        lambda rows: rows.groupby("shop").x1.transform("mean"),
        lambda rows: rows.shop.map(rows.shop.value_counts(normalize=True)).astype(float),
    ],
    ids=["z-score", "count", "mean", "frequency"],
)
def test_statistics_over_the_rows_get_their_training_values_back(aligned, feature):
    before, after, _ = aligned(feature)
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_ranks_and_quantile_bins_come_back_nearly(aligned):
    before, after, _ = aligned(lambda rows: rows.x1.rank())
    assert np.abs(before - after).max() < 15
    before, after, _ = aligned(lambda rows: pd.qcut(rows.x1, 4))
    assert (before == after).mean() > 0.85


@pytest.mark.parametrize(
    "feature",
    [
        lambda rows: np.random.default_rng(len(rows)).normal(size=len(rows)),
        lambda rows: np.random.default_rng(len(rows)).choice(list("abc"), len(rows)),
    ],
)
def test_a_change_that_cannot_be_undone_is_refused_by_name(aligned, feature):
    with pytest.raises(InputError, match="other values of 'mine'"):
        aligned(feature)


def test_a_changed_side_table_is_read_as_it_is_but_codes_are_still_translated(aligned):
    def only_for_the_present_test_rows(rows):
        return rows.x1 if len(rows) == 600 else (rows.x1 + 1).where(rows.index >= 600)

    before, after, _ = aligned(only_for_the_present_test_rows, side_tables_changed=True)
    assert (after == before + 1).all()
    before, after, _ = aligned(lambda rows: rows.city.astype("category").cat.codes, side_tables_changed=True)
    assert (before == after).all()
