"""Reading what earlier releases stored. Nothing else in the library knows their formats.

Format 1 differs in two ways. Its JSON records describe their inputs in other terms; any command upgrades those as it
reads them, and unpickles nothing. Its fitted state is pickles of the library's classes, which only `predict` converts.
"""
