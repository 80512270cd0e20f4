"""`nika check --against`: what an edit lets a workflow do that it could not do before.

Invariant: a change counts as widening unless the old file provably allowed it.
"""
