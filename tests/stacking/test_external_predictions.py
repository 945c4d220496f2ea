import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from simulated import CLASSES, Simulation

from foldstack import InputError, load_competition, load_predictions, save_predictions


def drop_in(simulation, columns, change_oof=lambda table: table, suffix="csv"):
    table = pd.DataFrame({"id": simulation.table.id} | columns)
    directory = simulation.folder / "oof/theirs"
    directory.mkdir()
    for name, part in {"oof": change_oof(table[: simulation.rows]), "test": table[simulation.rows :]}.items():
        getattr(part.sample(frac=1, random_state=0), f"to_{suffix}")(directory / f"{name}.{suffix}")
    return load_predictions(simulation.folder)


def whole(saved):
    assert saved.left_out == {}
    return np.vstack([saved.oof[0], saved.test[0]])


@pytest.fixture
def binary(contest):
    return Simulation(contest, rows=200, hidden=50)


@pytest.fixture
def multiclass(contest):
    return Simulation(contest, "multiclass", "accuracy", rows=200, hidden=50)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "columns",
    [
        lambda p: {"y": p},
        lambda p: {"pred": p},
        lambda p: {"p_0": 1 - p, "p_1": p},
        lambda p: {"y": np.log(p / (1 - p))},
    ],
)
def test_binary_predictions_are_joined_by_id_in_any_plain_form(binary, columns, suffix):
    probabilities = binary.model()
    assert np.allclose(whole(drop_in(binary, columns(probabilities[:, 0]), suffix=suffix)), probabilities, atol=1e-5)


def test_the_true_target_and_renumbered_folds_may_sit_beside_the_prediction(binary):
    probabilities = binary.model()
    saved = drop_in(
        binary, {"pred": probabilities[:, 0]}, lambda t: t.assign(y=binary.train.y, fold=5 - binary.folds.labels)
    )
    assert np.allclose(whole(saved), probabilities, atol=1e-6)


@pytest.mark.parametrize("form", [lambda p: p, lambda p: np.log(p) + 3])
def test_class_columns_are_found_by_name(multiclass, form):
    probabilities = multiclass.model()
    columns = {f"y_{CLASSES[n]}": form(probabilities)[:, n] for n in (2, 0, 3, 1)}
    assert np.allclose(whole(drop_in(multiclass, columns)), probabilities, atol=1e-5)


@pytest.mark.parametrize(("labels", "answer"), [([1, 2], "y"), (["no", "yes"], "y_no")])
def test_sure_probabilities_are_not_taken_for_labels(contest, labels, answer):
    train, test = split(rows().assign(y=np.resize(labels, 500)))
    contest.write(train, test, test[["id"]].assign(**{answer: 0.5}))
    save_predictions("sure", np.resize([0.0, 1.0], 400), np.ones(100), contest.folder)
    assert whole(load_predictions(contest.folder))[:, 0].tolist() == [0, 1] * 200 + [1] * 100


def test_a_run_record_of_someone_elses_making_is_ignored(binary):
    drop_in(binary, {"y": binary.model()[:, 0]})
    (binary.folder / "oof/theirs/run.json").write_text('{"format": "csv"}')
    assert load_predictions(binary.folder).names == ["theirs"]


def test_labels_become_probabilities(multiclass):
    picks = multiclass.model().argmax(axis=1)
    assert np.allclose(whole(drop_in(multiclass, {"y": CLASSES[picks]})), np.eye(4)[picks])


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda t: t[3:], "missing 3 ids"),
        (lambda t: pd.concat([t, t[:1]]), "repeats the id '0'"),
        (lambda t: t.assign(y=t.y.mask(t.id == 9)), "NaN.*'9'"),
        (lambda t: t.assign(fold=t.id % 5), "different folds"),
        (lambda t: t.drop(columns="id"), "no id column"),
        (lambda t: t.assign(y=t.y * 100), "not clearly probabilities"),
        (lambda t: t.assign(y=t.y * 9 - 5), "not clearly probabilities"),
        (lambda t: t.assign(y="maybe"), "maybe"),
        (lambda t: t.rename(columns={"y": "a"}).assign(b=0.5), "needs 'y'"),
    ],
)
def test_unusable_predictions_are_left_out_with_the_reason(binary, change, reason):
    binary.save("ours", binary.model())
    saved = drop_in(binary, {"y": binary.model()[:, 0]}, change)
    assert saved.names == ["ours"] and pd.Series(saved.left_out).str.contains(reason)["theirs"]


def test_damaged_and_absent_files_are_left_out(binary):
    binary.save_models((1, 1, 1))
    damaged = binary.folder / "oof/m0/oof.parquet"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    (binary.folder / "oof/m1/test.parquet").unlink()
    saved = load_predictions(binary.folder)
    assert saved.names == ["m2"] and list(saved.left_out) == ["m0", "m1"]


def test_logs_of_the_target_are_left_out(contest):
    simulation = Simulation(contest, "skewed", "rmsle", rows=200, hidden=50)
    assert "logarithms" in drop_in(simulation, {"y": np.log1p(simulation.model()[:, 0])}).left_out["theirs"]


def test_rows_that_are_never_scored_may_be_absent(contest):
    simulation = Simulation(contest, rows=200, hidden=50, columns={"day": np.arange(250)}, time="day")
    saved = drop_in(simulation, {"y": simulation.model()[:, 0]}, lambda table: table[simulation.folds.scored])
    assert np.array_equal(np.isnan(saved.oof[0, :, 0]), ~simulation.folds.scored)


def test_arrays_and_tables_are_saved_and_the_earlier_ones_kept(binary):
    probabilities = binary.model()
    both = np.hstack([1 - probabilities, probabilities])
    save_predictions("mine", both[:200], probabilities[200:, 0], binary.folder)
    assert np.allclose(whole(load_predictions(binary.folder)), probabilities, atol=1e-6)
    table = binary.table[["id"]].assign(y=1 - probabilities)
    save_predictions("mine", table[:200][::-1], table[200:].set_index("id")[::-1], binary.folder)
    assert np.allclose(whole(load_predictions(binary.folder)), 1 - probabilities, atol=1e-6)
    assert len(list(binary.competition.folder.history.glob("mine/*/oof.parquet"))) == 1


@pytest.mark.parametrize(
    "name, oof, complaint",
    [("../up", np.ones(200), "cannot name"), ("a", np.ones(7), "7 rows"), ("a", np.full(200, np.nan), "NaN")],
)
def test_saving_refuses_what_the_stack_would_leave_out(binary, name, oof, complaint):
    with pytest.raises(InputError, match=complaint):
        save_predictions(name, oof, np.ones(50), binary.folder)
    saved = load_predictions(binary.folder)
    assert not saved.names and not saved.left_out


@pytest.mark.parametrize("form", [lambda p: p, lambda p: p.astype(np.float16), lambda p: np.log(p) + 3])
def test_arrays_are_read_in_the_order_of_train_and_test(multiclass, form):
    probabilities, directory = multiclass.model(), multiclass.folder / "oof/theirs"
    directory.mkdir()
    for name, part in zip(("oof", "test"), np.split(form(probabilities), [200]), strict=True):
        np.save(directory / name, part)
    assert np.allclose(whole(load_predictions(multiclass.folder)), probabilities, atol=1e-3)


@pytest.mark.parametrize(
    "array, reason",
    [
        (np.ones(7), "7 rows"),
        (np.ones((200, 2, 2)), "shape"),
        (np.ones((200, 3)), "needs 'y'"),
        (np.full(200, None), "not an array of numbers"),
    ],
)
def test_unusable_arrays_are_left_out_with_the_reason(binary, array, reason):
    (binary.folder / "oof/theirs").mkdir()
    np.save(binary.folder / "oof/theirs/oof.npy", array)
    np.save(binary.folder / "oof/theirs/test.npy", np.ones(50))
    assert reason in load_predictions(binary.folder).left_out["theirs"]


def test_other_folds_need_trust_and_unknown_folds_are_named(binary):
    probabilities = binary.model()[:, 0]
    saved = drop_in(binary, {"y": probabilities}, lambda table: table.assign(fold=table.id % 5))
    assert 'trust = ["theirs"]' in saved.left_out["theirs"]
    save_predictions("bare", probabilities[:200], probabilities[200:], binary.folder)
    with_folds = binary.train[["id"]].assign(y=probabilities[:200], fold=binary.folds.labels)
    save_predictions("declared", with_folds, probabilities[200:], binary.folder)
    load_competition(binary.folder, trust=["theirs"])
    saved = load_predictions(binary.folder)
    assert saved.names == ["bare", "declared", "theirs"] and saved.unknown_folds == ["bare"]


def test_a_prediction_with_a_large_offset_is_not_taken_for_the_true_target(contest):
    simulation = Simulation(contest, "regression", "r2", rows=200, hidden=50, unit=1, offset=1.7e9)
    values = simulation.model() + 1.7e9
    assert np.array_equal(whole(drop_in(simulation, {"y": values[:, 0], "std": 1.0}, suffix="parquet")), values)
