"""A long-lived process does not accumulate threads or descriptors as its runs on a cluster finish."""

import gc
import os

from support.project import wait_until

WORKFLOW = "nika: one\ntasks: {ask: {infer: {model: mock/echo, prompt: hi}}}"
RUN_COUNT = 8


def count_open_resources():
    gc.collect()  # the SDK's client has no `close`, and is part of a reference cycle
    return len(os.listdir("/proc/self/task")) + len(os.listdir("/proc/self/fd"))


def test_finished_runs_release_threads_and_descriptors(cluster, project):
    project.run(WORKFLOW, temporal=cluster.server.address)
    initial_count = count_open_resources()

    states = [project.run(temporal=cluster.server.address).state for _ in range(RUN_COUNT)]

    assert states == ["success"] * RUN_COUNT
    wait_until(lambda: count_open_resources() < initial_count + RUN_COUNT, timeout_seconds=5)
