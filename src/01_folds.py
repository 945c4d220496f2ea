"""The folds that every model shares, written to oof/folds.csv.

AUTO mirrors the test set: time-ordered when test comes after train, grouped when it holds only new groups,
and otherwise stratified. STRATIFIED, GROUPED or TIME insists on one kind.
The count, the seed and the group or time column are in competition.toml.
"""

from foldstack import Split, SplitKind, make_folds

split = Split(kind=SplitKind.AUTO)

if __name__ == "__main__":
    make_folds(split)
