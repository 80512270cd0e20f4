"""The routes that read stored evaluations. The handlers block, so Starlette calls them on threads."""

import os
from typing import Annotated

from msgspec import Meta, structs
from starlette.requests import Request
from starlette.responses import Response

from nika.errors import UsageError
from nika.evaluation.results import CaseChange, CaseResult, Evaluation, ModelResult
from nika.evaluation.store import EvaluationStore
from nika.web.excerpts import build_excerpt
from nika.web.json_api import JsonObject, PageQuery, Query, build_json_response, parse_query

_VALUE_FIELDS = frozenset(("inputs", "expected", "outputs", "baseline_outputs", "scorer_outputs"))


class _ListQuery(PageQuery, frozen=True, kw_only=True):
    file: str | None = None


class _ResultQuery(PageQuery, frozen=True, kw_only=True):
    result: Annotated[int, Meta(ge=0)] = 0  # an index of `Evaluation.results`
    excerpts: bool = False


class _CaseQuery(_ResultQuery, frozen=True, kw_only=True):
    failed: bool = False


class EvaluationRoutes:
    """The handlers for the evaluations of the project at `root`."""

    def __init__(self, root: str) -> None:
        self._store = EvaluationStore(root)

    def list_evaluations(self, request: Request) -> Response:
        """Handle `GET /evaluations`, newest first."""
        query = parse_query(request, _ListQuery)
        evaluations = [
            evaluation
            for evaluation in self._store.iter_summaries()
            if query.file is None or self._normalize_path(query.file) == self._normalize_path(evaluation.file)
        ]
        return build_json_response(query.serialize_page("evaluations", evaluations, _serialize_evaluation))

    def get_evaluation(self, request: Request) -> Response:
        """Handle `GET /evaluations/ID`."""
        parse_query(request, Query)
        return build_json_response(_serialize_evaluation(self._store.read_summary(request.path_params["evaluation"])))

    def list_cases(self, request: Request) -> Response:
        """Handle `GET /evaluations/ID/cases`, in the order of the table."""
        query = parse_query(request, _CaseQuery)
        evaluation_id, result = self._find_result(request, query)
        with self._store.open_database(evaluation_id) as database:
            runs = database.iter_results(query.result, only_failed=query.failed, offset=query.offset, limit=query.limit)
            rows = [_serialize_case(run, query) for run in runs]
        return build_json_response({"cases": rows, "total": result.failed_count if query.failed else result.run_count})

    def list_changes(self, request: Request) -> Response:
        """Handle `GET /evaluations/ID/changes`, from the largest loss to the largest gain."""
        query = parse_query(request, _ResultQuery)
        evaluation_id, result = self._find_result(request, query)
        with self._store.open_database(evaluation_id) as database:
            changes = database.iter_changes(query.result, offset=query.offset, limit=query.limit)
            rows = [_serialize_case(change, query) for change in changes]
        total = result.baseline.improved_count + result.baseline.worsened_count if result.baseline else 0
        return build_json_response({"changes": rows, "total": total})

    def _find_result(self, request: Request, query: _ResultQuery) -> tuple[str, ModelResult]:
        evaluation = self._store.read_summary(request.path_params["evaluation"])
        if query.result >= len(evaluation.results):
            message = f"evaluation {evaluation.id} is {evaluation.state}, and has no `result` {query.result}."
            raise UsageError("NIKA-USAGE-002", message)
        return evaluation.id, evaluation.results[query.result]

    def _normalize_path(self, file: str) -> str:
        return os.path.normpath(os.path.join(self._store.root, file))


def _serialize_case(case: CaseResult | CaseChange, query: _ResultQuery) -> JsonObject:
    return {
        name: build_excerpt(value) if query.excerpts and name in _VALUE_FIELDS and value is not None else value
        for name, value in structs.asdict(case).items()
    }


def _serialize_evaluation(evaluation: Evaluation) -> JsonObject:
    results = [
        {name: value for name, value in structs.asdict(result).items() if name not in ("cases", "changes")}
        for result in evaluation.results
    ]
    return structs.asdict(evaluation) | {"results": results}
