"""Parameters as people paste them work, and mean what they mean in the library's own scikit-learn class."""

import inspect
import json
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier, CatBoostRegressor
from fitting import Problem, explained
from helpers import rows
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from foldstack import InputError
from foldstack.budget.costs import cost_model
from foldstack.models import (
    CatBoost,
    Estimator,
    FitContext,
    FoldSize,
    GradientBoosting,
    LightGBM,
    Linear,
    RandomForest,
    View,
    XGBoost,
    as_model,
)
from foldstack.models.base import LabelledRows
from foldstack.models.input_columns import InputColumns
from foldstack.models.targets import fit_targets
from foldstack.models.xgboost import ALIASES
from foldstack.training.fit import predict_saved
from foldstack.tuning.script_writer import tuned_text

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)).astype(np.float32), columns=list("abc"))
SIGNAL = (X.a + np.sin(2 * X.b) + RNG.normal(0, 0.4, 400)).to_numpy(float)
Y = {"binary": SIGNAL > 0.5, "multiclass": np.digitize(SIGNAL, [-0.6, 0.9]), "positive": np.exp(SIGNAL / 2) * 30}
COLUMNS = InputColumns(list(X), [(name,) for name in X], {name: index for index, name in enumerate(X)})
SIZE = FoldSize(5000, 1000, 20, 1)


def squared(y_true, y_pred):
    return y_pred - y_true, np.ones(len(y_true))


def logistic(y_true, y_pred):
    return expit(y_pred) - y_true, expit(y_pred) * expit(-y_pred)


def multinomial(y_true, y_pred):
    p = softmax(y_pred, axis=1)
    return p - np.eye(3)[y_true.astype(int)], p * (1 - p)


class CatBoostLogistic:
    def calc_ders_range(self, approxes, targets, weights):
        p = expit(np.array([approxes[row] for row in range(len(targets))]))
        return [(targets[row] - p[row], -p[row] * (1 - p[row])) for row in range(len(targets))]


def context_for(task, **fields):
    n_classes = {"binary": 2, "multiclass": 3}.get(task, 0)
    train = LabelledRows(X.to_numpy(), Y[task].astype(float)[:, None])
    return FitContext(train, n_classes=n_classes, columns=COLUMNS, class_labels="012"[:n_classes], **fields)


def predict(model, task, **fields):
    fitted, _ = fit_targets(as_model(model), context_for(task, **fields), [0], task == "multiclass")
    return fitted.predict(X.to_numpy())


LIKE_THE_LIBRARY = [
    (LGBMClassifier, "binary", {}),
    (LGBMClassifier, "binary", {"class_weight": "balanced", "n_jobs": -1, "force_row_wise": True}),
    (LGBMClassifier, "multiclass", {"class_weight": {0: 5, 1: 1, 2: 2}, "objective": "multiclass", "num_class": 3}),
    (LGBMClassifier, "binary", {"boosting_type": "goss", "subsample": 0.8, "learning_rate": 0.3}),
    (LGBMClassifier, "binary", {"boosting_type": "dart", "is_unbalance": True, "metric": "auc"}),
    (LGBMClassifier, "binary", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
    (LGBMClassifier, "binary", {"subsample": 0.5, "colsample_bytree": 0.4, "min_data_in_leaf": 3, "num_trees": 4}),
    (LGBMRegressor, "positive", {"objective": "poisson", "monotone_constraints": [1, 0, 0]}),
    (LGBMRegressor, "positive", {"objective": "huber", "alpha": 5, "interaction_constraints": [[0], [1, 2]]}),
    (LGBMRegressor, "positive", {"objective": "quantile", "alpha": 0.8}),
    (LGBMRegressor, "positive", {"reg_alpha": 50, "min_split_gain": 300}),
    (LGBMRegressor, "positive", {"objective": squared}),
    (XGBClassifier, "binary", {"n_jobs": -1, "eval_metric": "auc", "scale_pos_weight": 3}),
    (XGBClassifier, "binary", {"tree_method": "exact", "colsample_bytree": 0.4, "eta": 0.1, "lambda": 9}),
    (XGBClassifier, "binary", {"tree_method": "approx", "objective": logistic}),
    (XGBClassifier, "binary", {"booster": "dart", "rate_drop": 0.3}),
    (XGBClassifier, "multiclass", {"objective": "multi:softmax", "num_class": 3}),
    (XGBClassifier, "multiclass", {"objective": multinomial}),
    (XGBRegressor, "positive", {"booster": "gblinear", "learning_rate": 0.2, "n_jobs": 1}),  # threads make it random
    (XGBRegressor, "positive", {"objective": "count:poisson", "monotone_constraints": {"a": 1, "b": -1}}),
    (XGBRegressor, "positive", {"objective": "reg:gamma", "interaction_constraints": "[[0], [1, 2]]"}),
    (XGBRegressor, "positive", {"gamma": 400, "base_score": 20, "monotone_constraints": "(1,0,0)"}),
    (CatBoostClassifier, "binary", {"custom_metric": ["AUC", "Accuracy"], "metric_period": 5, "thread_count": -1}),
    (CatBoostClassifier, "binary", {"class_weights": {0: 1, 1: 4}, "max_depth": 3, "eta": 0.2, "reg_lambda": 5}),
    (CatBoostClassifier, "multiclass", {"auto_class_weights": "Balanced", "eval_metric": "TotalF1"}),
    (CatBoostRegressor, "positive", {"objective": "Tweedie:variance_power=1.5", "learning_rate": 0.02}),
    (CatBoostRegressor, "positive", {"ignored_features": ["c"], "feature_weights": "b:0.2"}),
    (CatBoostRegressor, "positive", {"loss_function": "Huber:delta=5", "boost_from_average": False}),
]


@pytest.mark.parametrize(
    ("cls", "task", "parameters"), LIKE_THE_LIBRARY, ids=lambda value: str(value).split(" at 0x")[0][:40]
)
def test_a_librarys_class_predicts_what_it_predicts_by_itself(cls, task, parameters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # CatBoost writes a folder
    quiet = {"lightgbm": {"verbose": -1}, "catboost": {"verbose": 0}}.get(cls.__module__.partition(".")[0], {})
    estimator = cls(n_estimators=12, random_state=7, **quiet, **parameters)
    predictions = predict(estimator, task)
    assert not isinstance(as_model(estimator), Estimator)
    estimator.fit(X, Y[task].astype(float if task == "positive" else int))
    expected = estimator.predict(X)[:, None] if task == "positive" else estimator.predict_proba(X)
    assert np.allclose(predictions, expected[:, -predictions.shape[1] :], rtol=1e-3, atol=1e-4)


def catboost_aliases():
    groups = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catboost.core, "_process_synonyms_group", lambda names, _: groups.append(names))
        catboost.core._process_synonyms_groups({})
    return [*groups, ["loss_function", "objective"]]


ALIAS_GROUPS = {
    LightGBM: list(lightgbm.basic._ConfigAliases._get_all_param_aliases().values()),
    XGBoost: [[main, alias] for alias, main in ALIASES.items()],
    CatBoost: catboost_aliases(),
}


@pytest.mark.parametrize("family", ALIAS_GROUPS)
def test_each_alias_is_its_main_name_and_replaces_any_other(family):
    assert len(ALIAS_GROUPS[family]) > 10
    for main, *aliases in ALIAS_GROUPS[family]:
        for alias in aliases:
            assert family(**{alias: 7}).settings == {main: 7}
            assert family(**{alias: 7}).changed(**{main: 8}).parameters == {main: 8}
            assert family(**{main: 7}).changed(**{alias: 8}).parameters == {alias: 8}


@pytest.mark.parametrize("family", ALIAS_GROUPS)
def test_each_alias_of_a_parameter_that_we_handle_gives_the_same_model(family):
    values = {"learning_rate": 0.5, family.names.rounds: 3, "seed": 4, "random_seed": 4}
    values |= {"feature_fraction": 0.5, "colsample_bytree": 0.5, "rsm": 0.5, "bagging_fraction": 0.5, "depth": 2}
    base = family(**{family.names.rounds: 5, "subsample": 0.8})
    for main, *aliases in (group for group in ALIAS_GROUPS[family] if group[0] in values):
        expected = predict(base.changed(**{main: values[main]}), "binary")
        for alias in aliases:
            assert (predict(base.changed(**{alias: values[main]}), "binary") == expected).all(), alias


def test_our_list_of_xgboosts_aliases_is_its_own():
    """Its configuration shows each alias with the value that was given under the other name."""
    data = xgboost.DMatrix(X, Y["binary"])

    def configuration(parameters):
        learner = json.loads(xgboost.train(parameters, data, 1).save_config())["learner"]
        settings = learner["generic_param"] | learner["gradient_booster"]["tree_train_param"]
        return {name: value for name, value in settings.items() if value.replace(".", "", 1).isdigit()}

    usual, declared = configuration({}), set()
    flags = {"validate_parameters", "fail_on_invalid_gpu_id", "seed_per_iteration", "refresh_leaf"}
    for name in usual.keys() - flags:
        is_share = "sample" in name or "sparse" in name
        probed = configuration({name: 0.5 if is_share else 3})
        declared.add(frozenset(other for other in usual if probed[other] != usual[other]))
    ours = {frozenset(pair) for pair in ALIASES.items() if pair[1] != "n_estimators"}
    assert {names for names in declared if len(names) > 1} == ours


def test_a_dart_model_is_refused_by_an_xgboost_older_than_the_one_that_trained_it(monkeypatch):
    context = replace(context_for("binary"), train=LabelledRows(X, Y["binary"]))
    dart, plain = (XGBoost(booster=booster, n_estimators=2).fit(context).fitted for booster in ("dart", "gbtree"))
    monkeypatch.setattr(xgboost, "__version__", "3.1.0")
    assert plain.predict(X).shape == (len(X),)
    with pytest.raises(ValueError, match="DART model needs XGBoost"):
        dart.predict(X)


@pytest.mark.parametrize("family", ALIAS_GROUPS)
def test_the_constructors_own_arguments_need_no_look_up(family):
    names = set(inspect.signature(family).parameters) - {"view", "parameters", "min_columns"}
    assert family.main_names(names) == {name: name for name in names} | family.aliases(names)


@pytest.mark.parametrize(
    ("aliased", "plain"),
    [
        (
            LightGBM(shrinkage_rate=0.02, max_leaves=8, nrounds=50),
            LightGBM(learning_rate=0.02, num_leaves=8, n_estimators=50),
        ),
        (LightGBM(max_depth=-1), LightGBM()),
        (XGBoost(eta=0.02, max_depth=None), XGBoost(learning_rate=0.02)),
        (CatBoost(max_depth=9, colsample_bylevel=0.2), CatBoost(depth=9, rsm=0.2)),
    ],
)
def test_costs_and_effort_see_through_aliases(aliased, plain):
    assert cost_model(aliased).seconds(SIZE) == cost_model(plain).seconds(SIZE)
    assert cost_model(aliased).with_effort(2).settings["learning_rate"] == plain.learning_rate / 2


def test_a_lower_rate_raises_the_scripts_limit_on_rounds_with_it():
    assert cost_model(as_model(XGBClassifier())).with_effort(2).max_rounds == 200


@pytest.mark.parametrize("call", ["LightGBM(min_data_in_leaf=5)", "CatBoost(min_data_in_leaf=5)", "LGBMClassifier()"])
def test_a_tuned_script_replaces_the_alias(call):
    trained = []
    names = globals() | {"train": lambda model, **_: trained.append(as_model(model))}
    exec(f"model = {call}\ntrain(model)", names)
    exec(tuned_text(f"model = {call}\ntrain(model)", trained[0], {"min_child_samples": 9}, "tuned", "note"), names)
    assert trained[1].settings["min_data_in_leaf"] == 9


SEEDED = [
    LightGBM(random_state=42, bagging_seed=1, subsample=0.5, n_estimators=5),
    XGBoost(seed=42, subsample=0.5, n_estimators=5),
    CatBoost(random_state=42, verbose=0, iterations=5),
    RandomForest(random_state=np.random.RandomState(1), n_estimators=5),
    make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=42)),
    lambda x, y, x_new, seed=42: np.random.default_rng(seed).random(len(x_new)),
]


@pytest.mark.parametrize("model", SEEDED, ids=lambda model: type(model).__name__)
def test_a_scripts_seed_is_used_and_further_repeats_differ(model):
    first, again = predict(model, "binary", seed=1), predict(model, "binary", seed=1 if callable(model) else 2)
    assert (first == again).all()
    assert np.abs(predict(model, "binary", seed=3, repeat=1) - first).max() > 1e-3


def test_no_estimator_takes_more_threads_than_its_job_has():
    def fitted(model):
        return as_model(model).fit(flat).fitted.estimator

    flat = replace(context_for("binary", threads=2), train=LabelledRows(X, Y["binary"].astype(float)))
    assert fitted(RandomForestClassifier(3, n_jobs=-1)).n_jobs == 2
    assert fitted(make_pipeline(LGBMClassifier(n_estimators=2, verbose=-1)))[0].n_jobs == 2
    assert fitted(make_pipeline(CatBoostClassifier(2, verbose=0)))[0].get_params()["thread_count"] == 2
    assert RandomForest(n_jobs=-1).build(flat).n_jobs == 2
    assert "[num_threads: 2]" in LightGBM(n_jobs=-1, n_estimators=1).fit(flat).fitted.text


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(device="gpu"),
        XGBClassifier(device="cuda"),
        XGBoost(tree_method="gpu_hist"),
        XGBoost(gpu_id=0),
        CatBoostClassifier(task_type="GPU"),
        make_pipeline(StandardScaler(), XGBClassifier(device="cuda:0")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_gpu_that_the_script_asks_for_is_requested_or_refused(model):
    assert as_model(model).uses_gpu
    with pytest.raises(InputError, match="--device cuda"):
        predict(model, "binary")


def test_a_script_that_asks_for_the_cpu_stays_there():
    assert not any(model.uses_gpu for model in (XGBoost(device="cpu"), CatBoost(task_type="CPU"), LightGBM()))


def test_a_misspelt_lightgbm_parameter_is_refused_but_its_own_class_only_says_so():
    with pytest.raises(InputError, match="Did you mean .num_lea"):
        predict(LightGBM(num_leafs=9), "binary")
    pasted = as_model(LGBMClassifier(n_estimators=2, gamma=1, silent=True))
    assert predict(pasted, "binary").std() > 0 and ["'gamma'" in note for note in pasted.notes(False)] == [True]


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("parameters", [{"C": 0.02}, {"C": [0.02]}, {"C": 0.02, "class_weight": {0: 1, 2: 6}}])
def test_linear_with_one_c_is_scikit_learns(parameters, as_matrix):
    x, y = as_matrix(X.to_numpy(float)), Y["multiclass"]
    context = replace(context_for("multiclass"), train=LabelledRows(x, y.astype(float)))
    expected = LogisticRegression(**parameters | {"C": 0.02}).fit(x, y).predict_proba(x)
    assert np.allclose(Linear(**parameters).fit(context).fitted.predict(x), expected, atol=2e-3)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """`store` is a code in no order, and the target falls and rises with `x1`."""
    table, rng = rows(900), np.random.default_rng(1)
    table = table.assign(
        x1=table.x1.round(1), store=rng.integers(-20, 20, 900) * 1.5, city=rng.choice(list("abcde"), 900)
    )
    y = table.x1 + np.sin(4 * table.x1) + 2 * np.sin(table.store * 77) + (table.city == "b")
    return Problem.of(
        tmp_path_factory.mktemp("shop"), table.assign(y=y)[["id", "x1", "x2", "store", "city", "y"]], "rmse"
    )


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    table = rows(1200)
    y = np.where(table.x1 + np.random.default_rng(1).normal(size=1200) > 2, "yes", "no")
    return Problem.of(tmp_path_factory.mktemp("rare"), table.assign(y=y), "auc")


def stumps(cls, **parameters):
    return cls(n_estimators=40, max_depth=1, learning_rate=0.3, **parameters)


@pytest.mark.parametrize(
    ("cls", "named"),
    [
        (LGBMRegressor, {"categorical_feature": ["store"], "min_data_per_group": 5, "cat_smooth": 1}),
        (LGBMRegressor, {"cat_column": "name:store,city", "min_data_per_group": 5, "cat_smooth": 1}),
        (XGBRegressor, {"feature_types": ["q", "q", "c", "c"]}),
        (CatBoostRegressor, {"cat_features": ["store", "city"]}),
        (CatBoostRegressor, {"cat_features": [2]}),
        (
            lambda n_estimators, **others: GradientBoosting(View.PLAIN, max_iter=40, **others),
            {"categorical_features": ["store"]},
        ),
    ],
)
def test_a_number_that_the_script_names_is_a_category(shop, cls, named):
    as_number, as_category = shop.fit(stumps(cls)), shop.fit(stumps(cls, **named))
    assert explained(shop.valid_y(), as_category.valid) > explained(shop.valid_y(), as_number.valid) + 0.1
    assert np.allclose(predict_saved(shop.worker, shop.data, as_category.model), as_category.test)


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(monotone_constraints={"x1": 1}, n_estimators=30),
        XGBoost(monotone_constraints=(1, 0, 0, 0), n_estimators=30),
        CatBoost(monotone_constraints="x1:1", iterations=30),
        GradientBoosting(monotonic_cst={"x1": 1}, max_iter=30),
    ],
    ids=lambda model: type(model).__name__,
)
def test_no_derived_feature_gets_round_a_monotone_constraint(shop, model):
    grid = shop.data.frame.iloc[[0] * 41].assign(x1=np.linspace(-2, 2, 41).round(1))
    data = shop.data.with_new_rows(grid.reset_index(drop=True), "grid")

    def steps(model):
        return np.diff(predict_saved(shop.worker, data, shop.fit(model).model)[:, 0])

    assert steps(model).min() >= -1e-6 and steps(model).sum() > 1
    assert steps(type(model)()).min() < -0.05


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CatBoost(cat_features=["stor"]), "Did you mean 'store'"),
        (CatBoost(cat_features=[4]), "there are 4 feature columns"),
        (LightGBM(monotone_constraints=[1, 0]), "2 values.*'x1', 'x2', 'store', 'city'.*dict"),
        (LGBMClassifier(), "is a classifier, but the target is a number"),
    ],
)
def test_a_parameter_that_does_not_match_the_data_is_named(shop, model, message):
    with pytest.raises(InputError, match=message):
        shop.fit(model)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(class_weight={"no": 1, "yes": 12}, num_leaves=4),
        LightGBM(is_unbalance=True, num_leaves=4),
        LightGBM(scale_pos_weight=12, num_leaves=4),
        XGBoost(scale_pos_weight=12, max_depth=2),
        CatBoost(class_weights={"no": 1, "yes": 12}, depth=2),
        RandomForest(class_weight={"no": 1, "yes": 12}, min_samples_leaf=40, n_estimators=10),
        LogisticRegression(class_weight={0: 1, 1: 12}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_class_weights_take_effect_and_do_not_stop_the_fit_at_once(rare, model):
    result = rare.fit(model)
    assert result.valid.mean() > 2.5 * rare.valid_y().mean() and result.valid.std() > 0.15


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(objective=logistic),
        LightGBM(objective="multiclass", num_class=2, metric="None", early_stopping_rounds=9),
        LGBMRegressor(),
        XGBoost(objective=logistic),
        XGBoost(objective="binary:logitraw", use_label_encoder=False),
        XGBRegressor(max_depth=2),
        CatBoost(loss_function=CatBoostLogistic(), iterations=30),
        CatBoostRegressor(iterations=60, depth=2),
        CatBoost(od_type="Iter", od_wait=9, use_best_model=True, silent=False, custom_loss="AUC"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:Failed to import numba")
def test_any_objective_gives_probabilities_and_stops_early(rare, model):
    result = rare.fit(model)
    assert 0 <= result.valid.min() < result.valid.max() <= 1 and 1 < result.iterations[0] < 500
    assert np.corrcoef(result.valid[:, 0], rare.valid_y()[:, 0])[0, 1] > 0.3


def negated_auc(y_true, y_pred):
    from sklearn.metrics import roc_auc_score

    return 1 - roc_auc_score(y_true, y_pred)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(metric=["auc", "binary_logloss"], early_stopping_rounds=7),
        XGBClassifier(eval_metric=["logloss", "auc"], early_stopping_rounds=7),
        XGBClassifier(eval_metric=negated_auc, callbacks=[xgboost.callback.EarlyStopping(rounds=7)]),
        CatBoostClassifier(eval_metric="AUC", custom_metric=["Accuracy"], early_stopping_rounds=7),
    ],
    ids=lambda model: type(model).__name__,
)
def test_early_stopping_follows_the_metric_and_patience_that_the_script_gives(rare, model):
    result = rare.fit(model)
    (curve,) = result.curves
    assert min(curve) == pytest.approx(negated_auc(rare.valid_y(), result.valid), abs=1e-4)
    assert len(curve) <= np.argmin(curve) + 1 + 7


@pytest.mark.parametrize("model", [LightGBM(boosting="dart"), XGBoost(booster="dart"), XGBoost(booster="gblinear")])
def test_a_booster_that_cannot_be_truncated_trains_all_its_rounds(rare, model):
    assert not model.iterative and model.max_rounds == 100
    assert rare.fit(model.changed(n_estimators=15)).iterations == [15]


def test_a_log_link_is_validated_through_the_link(tmp_path):
    table = rows(1500)
    counts = np.random.default_rng(1).poisson(np.exp(table.x1.clip(-2, 2) - 1))
    problem = Problem.of(tmp_path, table.assign(y=counts), "rmse")
    for model in (
        CatBoost(loss_function="Poisson", depth=3),
        LightGBM(objective="poisson"),
        XGBoost(objective="count:poisson", max_depth=2),
    ):
        assert explained(problem.valid_y(), problem.fit(model).valid) > 0.2


@pytest.mark.parametrize("model", [LGBMClassifier(), XGBoost(objective="multi:softmax"), LogisticRegression()])
def test_a_classifier_on_a_few_numeric_levels_predicts_the_expected_level(tmp_path, model):
    problem = Problem.of(tmp_path, rows().assign(y=lambda t: 3 + 2 * np.digitize(t.x1, [-0.5, 0.5])), "rmse")
    assert explained(problem.valid_y(), problem.fit(model).valid) > 0.85


def test_a_librarys_class_is_left_as_it_is_for_a_view_that_is_a_frame():
    assert isinstance(as_model(LGBMClassifier(), View.RAW), Estimator)
    assert as_model(CatBoostClassifier(text_features=["note"])).view is View.RAW
