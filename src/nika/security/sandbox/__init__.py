"""Confines child processes. `interface` defines a backend, and `selection` chooses one. See docs/sandbox.md."""

UNCONFINED_BACKEND_NAME = "noop"  # what a run's manifest records under `sandbox: off`
UNCONFINED_ADVICE = "To run processes unconfined, set `sandbox: off` in nika.yaml, then run `nika trust`."
