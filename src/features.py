"""Your own features, shared by all models. An edit here retrains them all.

To try a feature on one model only, pass it in that script: train(model, features=my_function).
"""

import pandas as pd

# Kinds of automatic feature to do without; docs/features.md lists them.
# skip_features = ["formulas", "row_statistics"]


def add_features(rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` holds train and test together, without the target. Return the same rows, with more columns."""
    # rows["price_per_room"] = rows["price"] / rows["rooms"]
    # rows["hour"] = rows["date"].dt.hour  # dates come parsed
    #
    # from foldstack import read_input
    # rows = rows.merge(read_input("stores.csv"), on="Store", how="left")
    return rows


# A feature that sees the target goes here. It is fitted inside each training fold, so it cannot leak.
#
# def add_target_features(known: pd.DataFrame, y: pd.Series, rows: pd.DataFrame) -> pd.DataFrame:
#     return pd.DataFrame({"store_median": rows["Store"].map(y.groupby(known["Store"]).median())})
