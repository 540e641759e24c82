"""Crossbus and its peers, side by side: `python -m benchmarks [ROW...]`.

A row is any module in `rows/` with a docstring and a `measure()` that yields `Result`s. Peers
import those modules from their own environments, so a row imports `bus`, like any other package
outside the standard library, only inside the function that needs it.
"""
