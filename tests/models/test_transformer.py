import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split

from foldstack.budget.costs import cost_model
from foldstack.core.errors import InputError, ModelSkipped
from foldstack.core.serialization import dumps, loads
from foldstack.metrics.losses import Loss
from foldstack.models import Transformer
from foldstack.models.base import FitContext, FoldSize, LabelledRows
from foldstack.models.transformer import text_columns

TINY = "google/bert_uncased_L-2_H-128_A-2"
QUICK = {"num_train_epochs": 4, "learning_rate": 1e-3, "per_device_train_batch_size": 16, "freeze_embeddings": True}
needs_extra = pytest.mark.skipif(
    not all(map(find_spec, ("torch", "transformers", "accelerate"))),
    reason="needs the transformer extra: pip install -e '.[transformer]'",
)


def sentences(topics, seed=0):
    """Filler of any length, with one word that gives the topic away."""
    rng, filler = np.random.default_rng(seed), ["the", "of", "a", "was", "then", "it", "and", "some", "very"]
    words = np.array(["fire", "music", "football"])[topics]
    return [" ".join(rng.permutation([word, *rng.choice(filler, rng.integers(3, 9))])) for word in words]


TOPICS = np.arange(120) % 3
TEXTS = pd.DataFrame({"text": sentences(TOPICS)})


def fit(
    y, classes, x=TEXTS, weights=None, loss=Loss.LOG, report_progress=lambda note: None, pretrained=TINY, **settings
):
    context = FitContext(
        LabelledRows(x, np.asarray(y, float), weights), None, classes, loss, {}, seed=1, report_progress=report_progress
    )
    return Transformer(pretrained, **QUICK | settings).fit(context).fitted


@needs_extra
@pytest.mark.parametrize(
    ("y", "classes", "loss", "expected"),
    [
        (TOPICS == 0, 2, Loss.LOG, None),
        (TOPICS, 3, Loss.LOG, np.eye(3)[TOPICS]),
        (np.eye(3)[TOPICS], 2, Loss.LOG, None),
        (TOPICS - 1, 0, Loss.ABSOLUTE, None),
        (np.column_stack([TOPICS - 1, 2 * (TOPICS == 1) - 0.7]), 0, Loss.SQUARED, None),
    ],
    ids=["binary", "multiclass", "multilabel", "regression", "two targets"],
)
def test_it_learns_and_the_saved_model_reproduces_any_row(y, classes, loss, expected):
    fitted = fit(y, classes, loss=loss)
    predictions, expected = (
        fitted.predict(TEXTS),
        np.reshape(y if expected is None else expected, (120, -1)).astype(float),
    )
    assert (((predictions - expected) ** 2).mean(axis=0) < 0.5 * expected.var(axis=0)).all()
    packed = dumps(fitted, allow_pickle=False)
    assert len(packed) < 11e6  # its 4.4 million weights take 18 MB as they are published
    assert np.abs(loads(packed).predict(TEXTS[7:8]) - predictions[7:8]).max() < 1e-6


@needs_extra
def test_it_reads_a_second_column_with_blanks_and_overlong_text():
    x = pd.DataFrame({"question": sentences(TOPICS * 0, 1), "answer": TEXTS["text"]})
    x.loc[0, "question"], x.loc[1, "answer"] = None, "word " * 2000
    predictions = fit(TOPICS == 2, 2, x, max_length=16).predict(x)
    assert ((predictions[:, 0] > 0.5) == (TOPICS == 2)).mean() > 0.95


@needs_extra
def test_row_weights_count():
    same, y = pd.DataFrame({"text": ["all the same"] * 120}), np.arange(120) % 2
    assert fit(y, 2, same, weights=0.1 + 1.8 * y, text="text").predict(same[:1]) > 0.8


@needs_extra
def test_a_fit_runs_every_epoch_from_the_pretrained_weights():
    notes = []
    first, second = (fit(TOPICS, 3, report_progress=notes.append, num_train_epochs=2).predict(TEXTS) for _ in range(2))
    assert (first == second).all()
    assert notes[0].startswith("epoch 1/2") and notes[-1] == "epoch 2/2 100%"


@needs_extra
@pytest.mark.parametrize("n_classes", [2, 3])
def test_label_smoothing_caps_the_probabilities(n_classes):
    y = np.minimum(TOPICS, n_classes - 1)
    most = fit(y, n_classes, label_smoothing_factor=0.6).predict(TEXTS).max()
    assert most == pytest.approx(0.4 + 0.6 / n_classes, abs=0.09)


@needs_extra
def test_deberta_v3_loads_from_its_sentencepiece_model(tmp_path):
    """A tiny one, in the files that the published ones have: spm.model, and no tokenizer.json."""
    import transformers

    sentencepiece = pytest.importorskip("sentencepiece")
    special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]", "unk_piece": "[UNK]"}
    special |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS["text"]), model_prefix=tmp_path / "spm", vocab_size=34, minloglevel=2, **special
    )
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    config = transformers.DebertaV2Config(
        **{"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "pooler_hidden_size": 32},
        **{"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 8, "position_buckets": 4},
        **{"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]},
        **{"share_att_key": True, "norm_rel_ebd": "layer_norm", "initializer_range": 0.2},
    )
    transformers.set_seed(0)
    transformers.DebertaV2Model(config).half().save_pretrained(tmp_path)
    settings = {"freeze_embeddings": False, "learning_rate": 5e-3, "num_train_epochs": 12, "eval_strategy": "epoch"}
    fitted = loads(dumps(fit(TOPICS, 3, pretrained=tmp_path, **settings), allow_pickle=False))
    predictions = fitted.predict(TEXTS)
    assert (predictions.argmax(axis=1) == TOPICS).mean() > 0.95  # many topics lie past max_position_embeddings
    assert np.abs(fitted.predict(TEXTS[7:8]) - predictions[7:8]).max() < 1e-6


@needs_extra
def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'num_train_epochs'"):
        fit(TOPICS, 3, num_train_epoch=2)
    with pytest.raises(InputError, match="could not be loaded.*a folder"):
        fit(TOPICS, 3, pretrained=tmp_path)


@needs_extra
def test_a_script_trains_from_a_folder_and_stacks(contest):
    from huggingface_hub import snapshot_download

    table = rows(160).assign(x1=0.0, text=lambda table: sentences(table["y"]))
    contest.write(*split(table, 20))
    snapshot_download(
        TINY, allow_patterns=["config.json", "vocab.txt", "*.safetensors"], local_dir=contest.folder / "bert"
    )
    script = contest.folder / "src" / "14_transformer.py"
    script.parent.mkdir()
    script.write_text(f"from foldstack.models import Transformer\nmodel = Transformer('bert', **{QUICK})\n")
    done = contest.cli("run", "--models", "transformer", "--folds", 2, "--jobs", 1, "--metric", "accuracy")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (pd.read_csv(contest.folder / "submissions/submission.csv")["y"] == table["y"][-20:].to_numpy()).all()
    assert len(list(contest.folder.glob("oof/transformer/models/*"))) == 2
    assert not [*contest.folder.rglob("checkpoint*"), *contest.folder.glob("oof/.unfinished/*/*")]


def test_the_two_longest_text_columns_are_found():
    texts = {name: [text * times for text in TEXTS["text"]] for name, times in (("a", 2), ("b", 1), ("c", 3))}
    frame = pd.DataFrame({"number": TOPICS * 1.0, "colour": "red", **texts})
    assert text_columns(frame, None) == ["a", "c"]
    assert text_columns(frame, ["colour"]) == ["colour"]
    with pytest.raises(ModelSkipped, match="no column holds free text"):
        text_columns(frame[["number", "colour"]], None)
    with pytest.raises(InputError, match="Did you mean 'colour'"):
        text_columns(frame, ["color"])
    with pytest.raises(InputError, match="one or two"):
        Transformer(text=["a", "b", "c"])


def test_estimates_follow_the_model_in_the_folder(tmp_path):
    size, config = FoldSize(6000, 3000, 1, 1, text_bytes=100), tmp_path / "config.json"
    config.write_text('{"num_hidden_layers": 2, "hidden_size": 128, "vocab_size": 30000}')
    small = Transformer(tmp_path)
    seconds, memory, before = cost_model(small).seconds(size), cost_model(small).memory(size), small.describe()
    config.write_text('{"num_hidden_layers": 12, "hidden_size": 768, "vocab_size": 250000}')
    large = Transformer(tmp_path)
    assert cost_model(large).seconds(size) > 50 * seconds and cost_model(large).memory(size) > 16 * 280e6 > memory
    assert large.describe() != before


def test_it_is_neither_run_nor_imported_unasked():
    code = (
        "import sys; from foldstack.models import Transformer; model = Transformer(); model.describe();"
        "assert not model.runs_by_default and not {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_extra_is_named_with_its_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModelSkipped, match=r"needs transformers.*\.\[transformer\]"):
        fit(TOPICS, 3)
