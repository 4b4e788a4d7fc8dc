"""Imported once, by the process that each entrant of a race is forked from."""

from benchmarks.peers import working_sets

working_sets.compile_skglm()
