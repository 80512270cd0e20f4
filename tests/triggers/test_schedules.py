import threading
from datetime import datetime, timedelta

import pytest
from support.model_server import Answer
from support.project import PRICED_SETTINGS
from support.triggers import (
    ECHO_WORKFLOW,
    MODEL_WORKFLOW,
    list_outputs,
    serve_triggers,
    wait_for_condition,
    write_trigger,
)

pytestmark = pytest.mark.anyio

DAILY = 'schedule: "0 9 * * *"'
WEEK_OF_TIMES = [f"2027-01-{day:02}T09:00:00Z" for day in range(4, 12)]


async def restart_after_week(project):
    async with serve_triggers(project, "2027-01-04T08:00:00Z"):
        pass
    async with serve_triggers(project, "2027-01-11T12:00:00Z") as driver:
        await driver.wait_until_idle()


async def test_time_fires_once_across_polls_and_restarts(project):
    write_trigger(project, DAILY + ', timezone: Europe/Paris, inputs: {text: "${{ trigger.scheduled_for }}"}')
    async with serve_triggers(project, "2027-01-04T07:59:59Z") as driver:
        await driver.poll_at("2027-01-04T08:00:00Z")
        await driver.poll_at("2027-01-04T08:00:01Z")
        await driver.wait_until_idle()
    async with serve_triggers(project, "2027-01-04T08:00:02Z") as driver:
        await driver.wait_until_idle()

    assert list_outputs(project, "time") == ["2027-01-04T08:00:00Z"]
    assert list_outputs(project, "text") == ["2027-01-04T08:00:00Z"]


@pytest.mark.parametrize(
    ("cron", "start", "expected_times"),
    [
        ("30 2 * * *", "2027-03-28T00:10:00Z", ["01:00"]),  # 02:30 does not exist, so it fires at 03:00
        ("30 2 * * *", "2027-10-31T00:10:00Z", ["00:30"]),  # 02:30 occurs twice
        ("30 * * * *", "2027-03-28T00:10:00Z", ["00:30", "01:30"]),
        ("30 * * * *", "2027-10-31T00:10:00Z", ["00:30", "01:30"]),
    ],
)
async def test_daylight_saving_change_loses_and_repeats_no_time(project, cron, start, expected_times):
    write_trigger(project, f'schedule: "{cron}", timezone: Europe/Paris')
    for minutes in range(0, 121, 30):  # each poll is that of a new server, so one starts inside the repeated hour
        async with serve_triggers(
            project, (datetime.fromisoformat(start) + timedelta(minutes=minutes)).isoformat()
        ) as driver:
            await driver.wait_until_idle()

    assert [time[11:16] for time in list_outputs(project, "time")] == expected_times


@pytest.mark.parametrize(
    ("fields", "expected_times"),
    [
        (DAILY, WEEK_OF_TIMES[-1:]),
        (DAILY + ", missed: skip", []),
        (DAILY + ", missed: all", WEEK_OF_TIMES),
        (DAILY + ", missed: all, max_queued: 2", WEEK_OF_TIMES[-2:]),
    ],
)
async def test_missed_policy_selects_the_times_after_a_week_of_downtime(project, fields, expected_times):
    write_trigger(project, fields)
    await restart_after_week(project)
    assert list_outputs(project, "time") == expected_times


@pytest.mark.parametrize(
    ("policy", "expected_times", "expected_range"),
    [
        ("sauter", [], None),
        ("rattraper", WEEK_OF_TIMES[-1:], None),
        ("{rattraper: 3}", WEEK_OF_TIMES[-3:], None),
        ("rattraper-une-fois", WEEK_OF_TIMES[-1:], {"first": WEEK_OF_TIMES[0], "last": WEEK_OF_TIMES[-1], "count": 8}),
    ],
)
async def test_arm_list_catches_up_as_it_declares(project, policy, expected_times, expected_range):
    project.write("job.nika", ECHO_WORKFLOW)
    entry = f'{{workflow: job.nika, cadence: "TZ=Europe/Paris 0 10 * * *", plafond: 0.1, manqué: {policy}}}'
    project.write("nika.yaml", f"arm: [{entry}]")
    await restart_after_week(project)

    assert list_outputs(project, "time") == expected_times
    assert list_outputs(project, "missed") == [expected_range] * len(expected_times)


async def test_clock_that_is_set_back_repeats_no_time_and_blocks_none(project):
    write_trigger(project, DAILY)
    async with serve_triggers(project) as driver:
        for now in ("2027-01-04T09:00", "2030-01-01T09:00", "2027-01-04T08:00", "2027-01-04T09:00", "2027-01-05T09:00"):
            await driver.poll_at(f"{now}:00Z")
            await driver.wait_until_idle()

    assert [time[:10] for time in list_outputs(project, "time")] == ["2027-01-04", "2030-01-01", "2027-01-05"]


async def test_redefined_schedule_has_missed_nothing(project):
    write_trigger(project, 'schedule: "@yearly"')
    async with serve_triggers(project) as driver:
        write_trigger(project, DAILY + ", missed: all")
        await driver.poll_at("2027-02-01T12:00:00Z")
        assert driver.list_deliveries() == []


@pytest.mark.parametrize(("overlap", "expected_state"), [("skip", "skipped"), ("queue", "success")])
async def test_overlap_policy_applies_while_the_previous_run_executes(project, model, overlap, expected_state):
    release = threading.Event()
    model.script = lambda request: release.wait(60) and Answer("ok")
    write_trigger(project, f"{DAILY}, overlap: {overlap}", MODEL_WORKFLOW, PRICED_SETTINGS)
    async with serve_triggers(project) as driver:
        await driver.poll_at(WEEK_OF_TIMES[0])
        await wait_for_condition(lambda: model.requests)
        await driver.poll_at(WEEK_OF_TIMES[1])
        release.set()
        await driver.wait_until_idle()
        assert driver.list_deliveries() == ["success", expected_state]


async def test_two_servers_fire_each_time_once_and_one_takes_over(project):
    write_trigger(project, DAILY)
    async with serve_triggers(project) as leader:
        follower_context = serve_triggers(project)
        follower = await follower_context.__aenter__()
        await follower.poll_at(WEEK_OF_TIMES[0])
        await leader.poll_at(WEEK_OF_TIMES[0])
        await leader.wait_until_idle()
    await follower.poll_at(WEEK_OF_TIMES[1])
    await follower.wait_until_idle()
    await follower_context.__aexit__(None, None, None)

    assert list_outputs(project, "time") == WEEK_OF_TIMES[:2]
