"""From a table of typed columns to what a model is given.

Features that never see the target are fitted once (`preprocessing`) and kept in the `Dataset`. Those that do are fitted
inside each training fold (`generators`). `fold_table` joins both in the form that a model asks for (`views`).
"""
