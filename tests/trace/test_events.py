"""Events are redacted, stored and read back without loss."""

import tarfile
from pathlib import Path

import pytest

from nika.language.values import from_stored_json, to_stored_json
from nika.security.secrets import Secrets
from nika.trace import events
from nika.trace.checkpoint import CallRecord, Checkpoint, Question, Wait
from nika.trace.codec.decoding import decode_event
from nika.trace.codec.encoding import encode_event
from nika.trace.codec.formats import EVENT_FORMATS
from nika.trace.codec.lines import Chain, Frame
from nika.trace.journal import Journal
from nika.trace.reader import TraceReader
from nika.trace.reviews import ReviewState, Source
from nika.trace.spend import Spend
from nika.trace.status import Cause, Decision, RunStatus, TaskStatus, WaitReason
from nika.trace.unit_key import AccountKey, ItemHash, Unit, UnitKey

ARCHIVES = sorted((Path(__file__).parent / "released").rglob("*.tar.gz"))
TASK = Unit.for_task("inner", Unit.for_task("outer").for_item(2, ItemHash("a" * 16)))
ITEM = TASK.for_item(1, ItemHash("b" * 16, 1))
ACCOUNT = AccountKey.parse(f"{ITEM.key}#0123456789ab")
ERROR = {"code": "NIKA-EXEC-001", "category": "process_error", "message": "exit 1", "transient": False}
SPEND = Spend(0.5, 10, 1)
RESULT = {"step": 1, "call_hash": "c" * 32, "value": [1], "attempt": 2, "spend": SPEND}
REVIEWS = ReviewState(fingerprints={"a": "1:2:c"}, sources={"tool t": Source(task="t", files=("a",))})
SAMPLE_EVENTS = [
    events.RunStarted(workflow_name="w", has_virtual_clock=True, provided_inputs={"a": 1}, target_task="t", seed=0),
    events.CheckpointCarried(
        Checkpoint(
            indeterminate_effects={ITEM.key: "the command"},
            spend={ACCOUNT: SPEND, **dict.fromkeys(ITEM.accounts, SPEND)},
            task_times={TASK.key: (1, 2)},
            attempts={ITEM.key: 2},
            approval_uses={TASK.key: [TASK.key]},
            skips=[ITEM.address],
            breakpoints=[TASK.address],
            confirmations=[ITEM.key],
            tool_definitions={ITEM.key: "d" * 32},
            reviews=REVIEWS,
        )
    ),
    events.CallsCarried({ITEM.key: [CallRecord("c", [1]), CallRecord("d", False, ERROR, 2, {"a": "b"}, "ada", "bob")]}),
    events.ItemsReplayed(TASK, succeeded=[(0, 1)], skipped=[(1, 2)], item_hashes=["a" * 16, "a" * 16 + ".1"]),
    events.CallCarried(ITEM.key, 0, CallRecord("c" * 32, False, None, 2, {"a": "absent"}, "ada", "bob")),
    events.RunControlled(directive="nonsense", decision=Decision.DENY, target="[/", denial_reason="no"),
    events.SupervisorDirected(
        target="[/", item_index=1, key=ITEM.key, supervisor="s", directive="stop", decision=Decision.DENY
    ),
    events.RunEnded(status=RunStatus.SUCCESS, outputs={"a": 1}, spend=SPEND, total_spend=SPEND),
    events.RunEnded(status=RunStatus.FAILURE, error=ERROR, failed_task="t", file_fingerprints={"a": "absent"}),
    events.RunEnded(
        status=RunStatus.PAUSED,
        waits=(Wait("t", WaitReason.STALE_APPROVAL, "changed", ["a"], "u"),),
        questions=(Question(task="t", message="?"),),
    ),
    events.TaskScheduled(TASK, label="exec"),
    events.TaskStarted(TASK, item_count=0),
    events.TaskWaiting(TASK, reason=WaitReason.BREAKPOINT, breakpoint=TASK.address),
    events.TaskRetrying(ITEM, error=ERROR, delay_ms=5, committed_count=0),
    events.TaskRecovered(ITEM, error=ERROR),
    events.TaskEnded(
        TASK,
        status=TaskStatus.SUCCESS,
        cause=Cause.RECOVERED,
        output=0,
        error=ERROR,
        attempt_count=2,
        is_cached=True,
        needs_permit=True,
        times=(1, 2),
        used_approvals=(TASK.key,),
    ),
    events.TaskEnded(TASK, status=TaskStatus.SUCCESS, cause=Cause.NORMAL, label="exec · ls", needs_permit=False),
    events.TaskEnded(
        TASK, status=TaskStatus.FAILURE, cause=Cause.TIMEOUT, error=ERROR, committed_count=0, is_failure_retained=True
    ),
    events.TaskEnded(TASK, status=TaskStatus.SKIPPED, cause=Cause.ERROR_SKIP, error=ERROR, is_idle=True),
    events.TaskEnded(
        TASK, status=TaskStatus.CANCELLED, cause=Cause.UPSTREAM, blocked_by="u", blocker_status=TaskStatus.FAILURE
    ),
    events.ItemEnded(ITEM, status=TaskStatus.SKIPPED, is_skip_requested=True),
    events.ItemEnded(ITEM, status=TaskStatus.FAILURE, error=ERROR, committed_count=1),
    events.IterationEnded(ITEM.for_iteration(2), status=TaskStatus.SUCCESS, output=[1], is_cached=True),
    events.IterationEnded(TASK.for_iteration(0), status=TaskStatus.FAILURE, error=ERROR, committed_count=0),
    events.PermitChecked(ITEM, plane="exec", subject="ls", decision=Decision.ALLOW, reason="admitted"),
    events.EffectStarted(ITEM, step=0, model="a/b", agent_account=ACCOUNT, spend=SPEND, input_text="hi"),
    events.EffectStarted(ITEM, step=0, description="ls", is_unsafe=True, writes_any_permitted_path=True),
    events.EffectStarted(ITEM, step=0, tool="nika:write", write_paths=["a"]),
    events.ModelReplied(ITEM, model="a/b", agent_account=ACCOUNT, **RESULT),
    events.ModelReplied(ITEM.for_supervisor_call("night/watch]", 2), model="a/b", **RESULT),
    events.ToolInvoked(ITEM, tool="nika:read", input_text="{}", read_fingerprints={"a": "absent"}, **RESULT),
    events.ProcessEnded(ITEM, egress=[{"host": "example.com"}], **RESULT),
    events.ToolsListed(ITEM, **RESULT),
    events.ItemsSelected(ITEM, step=0, call_hash="c", value={"indexes": [0], "complete": False}),
    events.CallOverridden(ITEM, step=0, call_hash="*", error=ERROR),
    events.WorkflowCallFailed(ITEM, step=0, call_hash="c", error=ERROR),
    events.EffectConfirmed(ITEM, confirmed_by="ada", **RESULT),
    events.QuestionOpened(ITEM, arguments={"message": "?"}, step=0, call_hash="c", committed_count=0),
    events.QuestionOffered("t[1]"),
    events.QuestionAnswered(ITEM, answered_by="ada", **RESULT),
    events.AgentToolsSelected(ITEM, tools=["nika:jq"], definitions_hash="d" * 32, committed_count=0),
    events.FilesScanned(REVIEWS),
    events.AgentTurnStarted(ITEM, turn=1, spent_tokens=0, max_tokens_total=5),
    events.AgentReprompted(ITEM, reason="invalid answer"),
    events.AgentCompacted(ITEM, previous_tokens=9, remaining_tokens=3, has_summary=True),
    events.TaskLogged(ITEM, level="info", message="hi", has_data=True),
    events.CustomEventEmitted(ITEM, event_type="progress", payload=1),
    events.UnknownEvent("added_later", {"a": 1}),
]


class NullSink:
    def write(self, line):
        pass

    def store(self, name, data):
        pass


def copy_through_json(value):
    return from_stored_json(to_stored_json(value))


def pop_unit(fields):
    return Unit.parse(fields.pop("task"), fields.pop("key", None), fields.pop("item", None))


def append_with_secret(event, secret):
    """Append `event` to a journal that redacts `secret`, and return the entry that its observer receives."""
    secrets, entries = Secrets(), []
    secrets.add_value("TOKEN", secret)
    journal = Journal(NullSink(), Chain("run", 0), lambda: 0, secrets.tokenize_secrets)
    journal.observers.append(entries.append)
    journal.append(event)
    return entries[0]


def test_samples_cover_every_event_type():
    assert {type(event) for event in SAMPLE_EVENTS} == {*EVENT_FORMATS, events.UnknownEvent}


@pytest.mark.parametrize("event", SAMPLE_EVENTS, ids=lambda event: type(event).__name__)
def test_stored_event_decodes_to_equal_event(event):
    frame = encode_event(event, 0)
    assert decode_event(Frame(frame.kind, copy_through_json(frame.fields), 0)) == event


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_released_frames_are_encoded_as_they_were_stored(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    frames = [frame for path in tmp_path.rglob("*.ndjson") for frame in TraceReader(str(path)).read_frames()]
    assert frames
    for frame in frames:
        encoded = encode_event(decode_event(frame), frame.timestamp)
        encoded_fields, expected_fields = copy_through_json(encoded.fields), dict(frame.fields)
        if "needs_permit" not in expected_fields:  # release 0.1.0 did not store it
            encoded_fields.pop("needs_permit", None)
        if frame.kind == "question_answered":  # a resume of 0.1.0 wrote an item's index into `task`
            assert pop_unit(encoded_fields) == pop_unit(expected_fields)
        assert (encoded.kind, encoded_fields) == (frame.kind, expected_fields)


@pytest.mark.parametrize(
    ("kind", "stored_fields"),
    [
        ("task_started", {}),
        ("task_started", {"task": 3}),
        ("task_started", {"task": "a["}),
        ("item_completed", {"task": "a", "item": "0", "status": "success"}),
        ("task_completed", {"task": "a", "outcome": []}),
        ("model_replied", {"task": "a", "model": "a/b", "spend": 3}),
        ("run_carried", {"memory": {"skips": [1]}}),
    ],
)
def test_malformed_frame_is_rejected(kind, stored_fields):
    with pytest.raises(ValueError, match=r"invalid|expected"):
        decode_event(Frame(kind, stored_fields, 0))


def test_data_is_redacted_in_line_and_event():
    entry = append_with_secret(
        events.TaskLogged(ITEM, level="info", message="hunter22", has_data=True, data={"a": ["hunter22"]}), "hunter22"
    )
    assert b"hunter22" not in entry.line
    assert entry.event.data == {"a": ["••••••[TOKEN]"]}


def test_plain_fields_keep_text_that_equals_a_secret():
    event = events.TaskEnded(TASK, status=TaskStatus.SUCCESS, cause=Cause.NORMAL, label="inner", output="inner")
    entry = append_with_secret(event, "inner")
    assert (entry.event.unit, entry.event.label, entry.event.output) == (TASK, "inner", "••••••[TOKEN]")


def test_carried_value_is_not_redacted_twice():
    event = events.CallCarried(UnitKey.parse("a"), 0, CallRecord("c", "••••••[TOKEN]"))
    assert append_with_secret(event, "hunter22").event == event
