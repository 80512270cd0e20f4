# ruff: noqa: F401, F811 (imported fixtures)
"""Live spans, read back with the OpenTelemetry SDK's own types."""

import json
import os
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from support.model_server import Answer, build_tool_call
from support.project import WORKFLOW_FILE
from support.web_server import site

WORKFLOW = """
    nika: report
    model: mistral/small
    tasks:
      draft: {infer: {prompt: confidential question, max_tokens: 50}}
      count: {after: {draft: success}, agent: {prompt: count, tools: ["nika:uuid"]}}
"""
PARENTS = {
    ("chat small", "draft"),
    ("draft", "invoke_workflow report"),
    ("chat small", "invoke_agent count"),
    ("execute_tool nika:uuid", "invoke_agent count"),
    ("invoke_agent count", "invoke_workflow report"),
}
TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(autouse=True)
def scripted_model(model):
    model.set_answers("confidential answer", build_tool_call("nika:uuid"), "one")


@pytest.fixture
def exporter(monkeypatch):
    """Give this process a tracer provider for one test. The global one can be set only once."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


def find_span(exporter, name):
    return next(span for span in exporter.get_finished_spans() if span.name == name)


def test_spans_nest_under_span_of_caller(project, exporter):
    with trace.get_tracer_provider().get_tracer("test").start_as_current_span("request"):
        project.run(WORKFLOW)
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    parents = {(span.name, names[span.parent.span_id]) for span in spans if span.parent}
    assert parents == PARENTS | {("invoke_workflow report", "request")}


def test_model_span_follows_conventions_and_holds_no_content(project, exporter):
    project.run(WORKFLOW)
    span = find_span(exporter, "chat small")
    assert span.kind is trace.SpanKind.CLIENT
    assert span.attributes[gen_ai.GEN_AI_OPERATION_NAME] == gen_ai.GenAiOperationNameValues.CHAT.value
    assert span.attributes[gen_ai.GEN_AI_PROVIDER_NAME] == gen_ai.GenAiProviderNameValues.MISTRAL_AI.value
    assert span.attributes[gen_ai.GEN_AI_REQUEST_MODEL] == "small"
    assert span.attributes[gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS] > 0
    assert "confidential" not in "".join(span.to_json() for span in exporter.get_finished_spans())


def test_span_ends_while_run_continues(project, exporter, model):
    ended_names = []
    model.script = lambda request: ended_names.append([span.name for span in exporter.get_finished_spans()]) or "ok"
    project.run(WORKFLOW)
    assert ended_names[1] == ["chat small", "draft"]


def test_content_is_sent_on_request_without_secrets(project, exporter, model, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    model.set_answers("the key is test-key-for-mistral")
    project.run(WORKFLOW)
    attributes = find_span(exporter, "chat small").attributes
    assert json.loads(attributes[gen_ai.GEN_AI_INPUT_MESSAGES])[0]["parts"][0]["content"] == "confidential question"
    assert json.loads(attributes[gen_ai.GEN_AI_OUTPUT_MESSAGES])[0]["parts"][0]["content"].startswith("the key is •")


def test_failure_has_only_its_code(project, exporter, model):
    model.set_answers(Answer("confidential error", status=400))
    code = project.run(WORKFLOW).error["code"]
    statuses = {(span.status.status_code, span.status.description) for span in exporter.get_finished_spans()}
    assert statuses == {(trace.StatusCode.ERROR, code)}


def test_export_has_same_spans(project, exporter):
    project.run(WORKFLOW)
    spans = json.loads(project.run_cli("trace", "export").stdout)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    exported = [(span["name"], {attribute["key"] for attribute in span["attributes"]}) for span in spans]
    assert exported == [(span.name, set(span.attributes)) for span in exporter.get_finished_spans()]


def test_command_sends_to_endpoint_under_traceparent(project, site, monkeypatch):
    site.add_page("/v1/traces")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", site.url)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "billing")
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE_ID}-{PARENT_ID}-01")
    project.write_workflow(WORKFLOW)
    assert project.run_cli("run", WORKFLOW_FILE).returncode == 0
    batch = ExportTraceServiceRequest.FromString(site.requests[-1].body).resource_spans[0]
    root = batch.scope_spans[0].spans[-1]
    assert (root.name, root.trace_id.hex(), root.parent_span_id.hex()) == (
        "invoke_workflow report",
        TRACE_ID,
        PARENT_ID,
    )
    assert {item.key: item.value.string_value for item in batch.resource.attributes}["service.name"] == "billing"


def test_plain_run_imports_neither_telemetry_nor_sqlite(project):
    project.write_workflow(WORKFLOW)
    program = f"import nika, sys; nika.run({WORKFLOW_FILE!r}); print({{'opentelemetry', 'sqlite3'}} & set(sys.modules))"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=project.root, env=env, text=True) == "set()\n"
