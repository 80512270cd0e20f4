import asyncio
import os
import shutil

import pytest
from support.triggers import ECHO_WORKFLOW, list_outputs, serve_triggers, wait_for_condition, write_trigger

pytestmark = pytest.mark.anyio

FILES = 'files: "./inbox/**/*", settle: 10ms, concurrency: 1, inputs: {text: "${{ trigger.path }}"}'


async def wait_for_deliveries(driver, count):
    await wait_for_condition(lambda: len(driver.list_deliveries()) >= count)
    await driver.wait_until_idle()


async def test_each_content_fires_once_across_renames_and_restarts(project):
    write_trigger(project, FILES)
    project.write("inbox/a.txt", "first")
    async with serve_triggers(project) as driver:
        await wait_for_deliveries(driver, 1)
    (project.root / "inbox/a.txt").rename(project.root / "inbox/renamed.txt")
    async with serve_triggers(project) as driver:
        project.write("inbox/2027/facture été.txt", "second")
        await wait_for_deliveries(driver, 2)
        project.write("inbox/renamed.txt", "third")
        await wait_for_deliveries(driver, 3)

    assert list_outputs(project) == ["./inbox/a.txt", "./inbox/2027/facture été.txt", "./inbox/renamed.txt"]


async def test_incomplete_hidden_and_special_files_fire_nothing_in_a_directory_created_later(project):
    write_trigger(project, FILES)
    async with serve_triggers(project) as driver:
        for name in (".hidden", "a.pdf.crdownload", "~$report.docx"):
            project.write(f"inbox/{name}", name)
        project.write("inbox/empty.txt", "")
        os.mkfifo(project.root / "inbox/pipe")
        project.write("inbox/real.txt", "content")
        await wait_for_deliveries(driver, 1)

    assert list_outputs(project) == ["./inbox/real.txt"]


async def test_watch_survives_an_undecodable_name_and_a_replaced_directory(project, caplog):
    write_trigger(project, FILES)
    project.write("inbox/a.txt", "first")
    async with serve_triggers(project) as driver:
        await wait_for_deliveries(driver, 1)
        project.write(os.fsdecode(b"inbox/caf\xe9.txt"), "Latin-1")
        await wait_for_condition(lambda: "is not UTF-8" in caplog.text)
        shutil.rmtree(project.root / "inbox")
        project.write("inbox/b.txt", "second")
        await wait_for_deliveries(driver, 2)

    assert list_outputs(project) == ["./inbox/a.txt", "./inbox/b.txt"]


async def test_growing_file_fires_only_once_it_has_stopped_changing(project):
    write_trigger(project, FILES.replace("10ms", "1s"))
    project.write("inbox/upload.txt", "start")
    async with serve_triggers(project) as driver:
        for _ in range(15):
            with open(project.root / "inbox/upload.txt", "a") as file:
                file.write("more")
            await asyncio.sleep(0.1)
        await wait_for_deliveries(driver, 1)
        assert driver.list_deliveries() == ["success"]


async def test_file_that_is_renamed_while_it_is_queued_runs_under_its_new_name(project):
    write_trigger(project, FILES)
    async with serve_triggers(project) as driver:
        project.write("job.nika", "being edited")
        project.write("inbox/old.txt", "content")
        await driver.wait_for_delay()
        (project.root / "inbox/old.txt").rename(project.root / "inbox/new.txt")
        project.write("job.nika", ECHO_WORKFLOW)
        await driver.poll_at("2027-01-04T08:01:00Z")
        await wait_for_deliveries(driver, 2)
        assert driver.list_deliveries() == ["skipped", "success"]

    assert list_outputs(project) == ["./inbox/new.txt"]
