# ruff: noqa: F401, F811 (imported fixtures)
"""A worker opens the workflow's state directory, and adds a connection's credential from its own environment."""

from support.web_server import site


def test_worker_saves_a_masked_response_as_state(cluster, project, site):
    site.add_page("/v1/me", f"token: {cluster.secret}", "text/plain")
    project.write(
        "nika.yaml",
        f"""
        connections:
          shop: {{base_url: "{site.url}/v1", credential: {{source: env, key: SHOP_TOKEN}}, http: {{header: X-Key}}}}
        """,
    )
    project.write_workflow("""
        nika: poll
        permits: {tools: ["nika:fetch", "nika:write"], net: {http: [127.0.0.1]}, fs: {write: ["./.nika/state/poll/*"]}}
        tasks:
          get: {invoke: {tool: "nika:fetch", args: {connection: shop, path: /me}}}
          save:
            with: {page: "${{ tasks.get.output }}"}
            invoke: {tool: "nika:write", args: {path: .nika/state/poll/page, content: "${{ with.page }}"}}
    """)
    assert cluster.run().returncode == 0
    assert site.requests[0].headers["x-key"] == cluster.secret
    assert project.read(".nika/state/poll/page").rstrip("*") == "token: "
