"""Parameters that name the competition's columns, such as `cat_features`, carried over to the columns of a view."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.errors import InputError, listed, suggestion
from foldstack.features.views import Table

Reference = str | int  # a column's name, or its position among the input's feature columns


@dataclass(frozen=True)
class InputColumns:
    """How the columns of a model's `x` derive from the columns of the input.

    Attributes:
        names: The input's feature columns and the competitor's own, in order, without the id and the target.
        sources: For each column of `x`, the input columns that it depends on.
        originals: For each input column that `x` holds as it is, or as a code, its position in `x`.
    """

    names: Sequence[str]
    sources: Sequence[tuple[str, ...]]
    originals: Mapping[str, int]

    @classmethod
    def of(cls, table: Table) -> "InputColumns":
        names = [name for name in table.data.columns if name != table.data.id_column]
        originals = {feature.sources[0]: index for index, feature in enumerate(table.features) if feature.is_original}
        return cls(names, table.input_columns, originals)

    @property
    def used_count(self) -> int:
        """The number of input columns that `x` depends on."""
        return len({name for sources in self.sources for name in sources})

    def name(self, reference: Reference, parameter: str) -> str:
        if isinstance(reference, str):
            if reference in self.names or reference in self.originals:
                return reference
            if not reference.isdecimal():
                hint = suggestion(reference, self.names) or f" There are: {listed(self.names, 30)}."
                raise InputError(f"{parameter} names {reference!r}, which is not a feature column.{hint}")
        if not 0 <= int(reference) < len(self.names):
            raise InputError(
                f"{parameter} refers to column {reference}, but there are {len(self.names)} feature columns, counted "
                f"from 0: {listed(self.names, 30)}. Give their names instead."
            )
        return self.names[int(reference)]

    def positions(self, references: Iterable[Reference], parameter: str) -> list[int]:
        """Of these columns in `x`. One that is there only in an encoded form is left out."""
        names = [self.name(reference, parameter) for reference in references]
        return [self.originals[name] for name in names if name in self.originals]

    def dependent(self, references: Iterable[Reference], parameter: str) -> list[int]:
        """The columns of `x` that depend on any of these."""
        names = {self.name(reference, parameter) for reference in references}
        return [index for index, sources in enumerate(self.sources) if not names.isdisjoint(sources)]

    def groups(self, given: Any, parameter: str) -> list[list[int]]:
        """For each group of input columns, given as lists or JSON, the columns of `x` that depend on it alone."""
        if isinstance(given, str):
            given = json.loads(given if given.replace(" ", "").startswith("[[") else f"[{given}]")
        groups = []
        for references in given:
            names = {self.name(reference, parameter) for reference in references}
            groups.append([index for index, sources in enumerate(self.sources) if names.issuperset(sources)])
        return [group for group in groups if group]

    def by_name(self, given: Any, parameter: str) -> dict[str, Any]:
        """From a dict, a value for each column in order, or such text as "(1,0,-1)" and "age:1,price:-1"."""
        if isinstance(given, str):
            items = split_list(given)
            pairs = [item.rpartition(":") for item in items]
            given = {name: float(value) for name, _, value in pairs} if ":" in given else list(map(float, items))
        if isinstance(given, Mapping):
            return {self.name(reference, parameter): value for reference, value in given.items()}
        if len(given) != len(self.names):
            raise InputError(
                f"{parameter} has {len(given)} values, but there are {len(self.names)} feature columns: "
                f"{listed(self.names, 30)}. Give a dict from column names to values instead."
            )
        return dict(zip(self.names, given, strict=True))

    def per_column(self, given: Any, parameter: str, default: float) -> list[Any]:
        """A value for each column of `x`. One that derives from a single input column takes that column's value."""
        values = self.by_name(given, parameter)
        return [values.get(sources[0], default) if len(sources) == 1 else default for sources in self.sources]

    def monotone(self, given: Any, parameter: str) -> tuple[list[int], list[int]]:
        """A direction for each column of `x`, and the columns that the model must ignore.

        Those are the counts, encodings and formulas of a constrained column, which would get round the constraint.
        """
        constrained = {name: int(sign) for name, sign in self.by_name(given, parameter).items() if sign}
        directions = [0] * len(self.sources)
        for name, sign in constrained.items():
            if name in self.originals:
                directions[self.originals[name]] = sign
            elif self.dependent([name], parameter):
                raise InputError(f"{parameter} names {name!r}, which is not a number. Make one of it in features.py.")
        return directions, [index for index in self.dependent(constrained, parameter) if not directions[index]]


def split_list(text: str) -> list[str]:
    """The items of a list as the libraries take it in text: "a,b", "(1, 0)" or "name:a,b"."""
    return [item.strip() for item in text.removeprefix("name:").strip("()[] ").split(",") if item.strip()]


def without_columns(x: Any, columns: Sequence[int]) -> Any:
    """These columns become constant, so that no tree splits on them and the others keep their positions."""
    if not columns:
        return x
    x = _dense(x).copy()
    x[:, columns] = 0
    return x


def find_levels(x: Any, columns: Iterable[int]) -> dict[int, np.ndarray]:
    """The sorted values that each of these columns takes, for `with_codes`."""
    levels = {column: np.unique(_dense(x)[:, column]) for column in columns}
    return {column: values[~np.isnan(values)] for column, values in levels.items()}


def with_codes(x: Any, levels: Mapping[int, np.ndarray], unknown: float = np.nan) -> Any:
    """Those columns as codes from 0, which is what the boosters want of a category."""
    if not levels:
        return x
    x = _dense(x).copy()
    for column, values in levels.items():
        x[:, column] = np.where(np.isin(x[:, column], values), np.searchsorted(values, x[:, column]), unknown)
    return x


def _dense(x: Any) -> np.ndarray:
    if not isinstance(x, np.ndarray):
        raise InputError("Parameters that name columns need the features as an array: use view=View.PLAIN.")
    return x
