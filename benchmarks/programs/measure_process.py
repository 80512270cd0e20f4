"""Runs a command, and writes its exit status, wall time, CPU time and peak memory to a file.

A child's `ru_maxrss` starts from its parent's, so the parent must be smaller than anything that it measures. Run this
with `python -I -S`, and import nothing more.
"""

import os
import sys
import time

report_path, *argv = sys.argv[1:]
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(argv[0], argv, os.environ), 0)
seconds = time.perf_counter() - start_time
with open(report_path, "w") as file:
    print(os.waitstatus_to_exitcode(status), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=file)
