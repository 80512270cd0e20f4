"""Runs workflows on a Temporal cluster: `backend` starts and follows a run, and `worker` executes it."""
