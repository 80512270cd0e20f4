import threading

from support.model_server import Answer
from support.nika_server import NikaServer
from support.project import PRICED_SETTINGS, wait_until
from support.triggers import MODEL_WORKFLOW, SECRET, WEBHOOK, post_webhook, write_trigger


def test_triggered_run_continues_on_the_cluster_while_its_server_is_killed(project, model, cluster, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    release = threading.Event()
    model.script = lambda request: release.wait(60) and Answer("ok")
    write_trigger(project, WEBHOOK, MODEL_WORKFLOW, PRICED_SETTINGS)
    server = NikaServer(project, *cluster.flags)
    post_webhook(server.http, server.origin, "text")
    wait_until(lambda: model.requests)
    server.process.kill()

    restarted = NikaServer(project, *cluster.flags)
    release.set()
    wait_until(lambda: restarted.get("triggers")["triggers"][0]["unfinished"] == 0)

    assert restarted.get("triggers")["triggers"][0]["last"]["state"] == "success"
    assert restarted.get("runs")["total"] == 1
    assert [request.prompt for request in model.requests] == ["first text", "second text"]
