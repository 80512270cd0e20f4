"""Withholds an answer when the files that led to its question have changed. It does no I/O: a scan is an effect.

Invariants:
- A question's sources are the tasks upstream of it that ran a process or read a file. Their files are watched from
  when the process starts or the file is read. They are scanned before the question is asked, after a live answer, and
  before a task that depends on the answer has its first effect.
- Only external changes count. The run notes when it could write which paths, and a scan attributes changes to that.
- A change is recorded on the question and on its source. Asking again with new content clears the former, and running
  the source again clears the latter. An answer is stale while either has one.
- A stale answer is not applied. If it was applied earlier, no task downstream of it has a new effect.
- If a failed task has effects again, each question that was asked about it is asked again, whatever the answer was.
- A "no" is never stale, and an unwind task is never withheld.
"""

from nika.engine.context import ReviewHooks, RunContext
from nika.engine.reviews.questions import has_question
from nika.language.model import Workflow


def create_review_tracker(run: RunContext, workflow: Workflow) -> ReviewHooks | None:
    """Return the tracker for `run`, or None if neither `workflow` nor a descendant can ask a question."""
    if not has_question(workflow):
        return None
    from nika.engine.reviews.tracker import ReviewTracker

    return ReviewTracker(run, workflow)
