"""The library's TF-IDF against scikit-learn's with the same n-grams: CPU seconds, and the score of a ridge on each.

    python benchmarks/tfidf.py FILE TEXT_COLUMN TARGET_COLUMN [ROWS]

FILE is a CSV or TSV with a numeric or 0/1 target.
"""

import sys
import time

import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from foldstack.features.text import MAX_VOCABULARY, fit_tfidf
from foldstack.io.text import TEXT


def main(path: str, text_column: str, target_column: str, rows: str = "20000") -> None:
    table = pd.read_csv(path, sep="\t" if path.endswith(".tsv") else ",", nrows=int(rows))
    texts, y = table[text_column].fillna("").astype(TEXT), table[target_column]

    start = time.process_time()
    fitted = fit_tfidf(text_column, texts)
    results = {"foldstack": ([matrix for _, matrix in fitted], time.process_time() - start)}

    start, matrices = time.process_time(), []
    for tfidf, _ in fitted:
        ngrams = tfidf.ngrams
        vectorizer = TfidfVectorizer(
            analyzer=ngrams.analyzer,
            ngram_range=(ngrams.sizes[0], ngrams.sizes[-1]),
            min_df=2,
            max_features=MAX_VOCABULARY,
            sublinear_tf=True,
        )
        matrices.append(vectorizer.fit_transform(texts.str.slice(0, ngrams.max_length)))
    results["scikit-learn"] = (matrices, time.process_time() - start)

    is_train = (table.index % 5 > 0).tolist()
    is_test = (table.index % 5 == 0).tolist()
    for name, (matrices, seconds) in results.items():
        x = sparse.hstack(matrices, "csr")
        r2 = Ridge(3).fit(x[is_train], y[is_train]).score(x[is_test], y[is_test])
        print(f"{name}: {seconds:.2f} CPU s for {len(texts):,} texts and {x.shape[1]:,} columns; held-out r2 {r2:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
