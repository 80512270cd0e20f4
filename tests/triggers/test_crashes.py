"""Kills real servers during a burst of deliveries, and counts the effect of each delivery."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
from support.nika_server import NikaServer
from support.project import wait_until
from support.triggers import WEBHOOK, post_webhook, write_trigger
from support.web_server import site  # noqa: F401

import nika

DELIVERIES_PER_KILL = 25
KILL_COUNT = 5
WORKFLOW = """
    nika: effect
    inputs: {text: {type: string, required: true}}
    permits: {tools: ["nika:fetch"], net: {http: [127.0.0.1]}}
    tasks:
      post: {invoke: {tool: "nika:fetch", args: {url: "URL", method: POST, body: {text: "${{ inputs.text }}"}}}}
"""


def test_no_delivery_is_lost_or_started_twice(project, site):  # noqa: F811
    write_trigger(project, WEBHOOK, WORKFLOW.replace("URL", site.add_page("/effect", "{}", "application/json")))
    rng, keys, servers = random.Random(18), [], [NikaServer(project)]

    def send_delivery(client, key, origins):
        """Repeat an unacknowledged delivery on the other server, as a sender would."""
        for origin in origins:
            try:
                return post_webhook(client, origin, key, key).raise_for_status()
            except httpx2.TransportError:
                continue
        raise AssertionError(f"no server accepted {key}")

    with httpx2.Client(trust_env=False, timeout=60) as client, ThreadPoolExecutor(4) as senders:
        for _ in range(KILL_COUNT):
            servers.append(NikaServer(project))
            origins = [server.origin for server in servers[-2:]]  # the older server is the leader
            burst = [f"delivery-{len(keys) + index}" for index in range(DELIVERIES_PER_KILL)]
            keys += burst
            kill_count = len(site.requests) + rng.randrange(1, DELIVERIES_PER_KILL // 2)
            futures = [senders.submit(send_delivery, client, key, rng.sample(origins, 2)) for key in burst]
            wait_until(lambda expected_count=kill_count: len(site.requests) >= expected_count)
            servers[-2].process.kill()
            servers[-2].process.wait()
            for future in futures:
                future.result()
    wait_until(lambda: servers[-1].get("triggers")["triggers"][0]["unfinished"] == 0)

    deliveries = servers[-1].get("triggers/job/deliveries", limit=500)["deliveries"]
    effect_counts = Counter(json.loads(request.body)["text"] for request in site.requests)
    results = {delivery["key"]: nika.read(delivery["run"], cwd=project.root) for delivery in deliveries}
    # A kill during the POST leaves it in doubt. Its run then waits for a person, and does not repeat it.
    doubtful_keys = {key for key, result in results.items() if [wait["reason"] for wait in result.waits] == ["doubt"]}
    settled_keys = set(keys) - doubtful_keys
    assert sorted(delivery["key"] for delivery in deliveries) == sorted(keys)
    assert sum(run.resumed_from is None for run in nika.runs(cwd=project.root)) == len(keys)
    assert max(effect_counts.values()) == 1
    assert {results[key].state for key in settled_keys} == {"success"}
    assert settled_keys <= effect_counts.keys()
    assert len(doubtful_keys) <= KILL_COUNT * 4  # the default concurrency
    for server in servers:
        server.http.close()
