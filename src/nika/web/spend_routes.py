"""The route that reports what the project spent on each day.

A trace records the spend of its whole run so far, so an attempt's own share is the difference from its predecessor.
"""

import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from heapq import nlargest

from starlette.requests import Request
from starlette.responses import Response

from nika.errors import NikaError
from nika.storage.daily_spend import read_daily_costs, read_spent_cost
from nika.trace.spend import Spend
from nika.trace.status import RunStatus
from nika.web.json_api import JsonObject, PageQuery, build_json_response, parse_query
from nika.web.run_catalog import RunCatalog, RunEntry
from nika.web.run_history import RunHistory

_MAX_LISTED_WORKFLOWS = 5
_INDEXING_TIMEOUT_SECONDS = 0.3


class SpendRoutes:
    """The handler. It blocks, so Starlette calls it on a thread."""

    def __init__(self, history: RunHistory, catalog: RunCatalog) -> None:
        self._history = history
        self._catalog = catalog
        self._interrupted_totals: dict[str, Spend] = {}

    def get_spend(self, request: Request) -> Response:
        """Handle `GET /spend`, newest day first."""
        query, project = parse_query(request, PageQuery), self._history.directories.root.service.project
        entries = self._catalog.list_entries()
        charges, today = read_daily_costs(project.root), datetime.now(UTC).date().isoformat()
        entries_by_day = defaultdict[str, list[RunEntry]](list)
        for entry in entries:
            entries_by_day[f"{entry.id[:4]}-{entry.id[4:6]}-{entry.id[6:8]}"].append(entry)
        reader = _SpendReader(self._history, entries, self._interrupted_totals)
        page = query.serialize_page(
            "days",
            sorted(entries_by_day.keys() | charges.keys(), reverse=True),
            lambda day: {"day": day, "charged_usd": charges.get(day)} | reader.sum_attempts(entries_by_day[day]),
        )
        budget = {"daily_cost_usd": project.load_settings().daily_cost_usd, "today_usd": read_spent_cost(project.root)}
        return build_json_response(budget | {"today": today, "complete": reader.is_complete} | page)


class _SpendReader:
    """Reads the spend of `entries` for one request. `interrupted_totals` caches, by ID, what took a whole trace.

    Attributes:
        is_complete: False if a trace that has no last frame could not be read in the time that a request may take.
    """

    def __init__(self, history: RunHistory, entries: list[RunEntry], interrupted_totals: dict[str, Spend]) -> None:
        self._interrupted_totals = interrupted_totals
        self._history = history
        self._entries = {entry.id: entry for entry in entries}
        self._remaining_seconds = _INDEXING_TIMEOUT_SECONDS
        self.is_complete = True

    def sum_attempts(self, entries: list[RunEntry]) -> JsonObject:
        """Return what the attempts `entries` spent themselves, in all and for the most expensive workflows."""
        costs, unpriced_calls, run_count = defaultdict[str, float](float), 0, 0
        for entry in entries:
            summary, total = entry.cached_summary, self._read_total(entry)
            predecessor = self._entries.get(summary.resumed_from or "")
            previous_total = self._read_total(predecessor) if predecessor else Spend()
            costs[summary.workflow] += max(0, total.cost_usd - previous_total.cost_usd)
            unpriced_calls += max(0, total.unpriced_calls - previous_total.unpriced_calls)
            run_count += predecessor is None
        workflows = nlargest(_MAX_LISTED_WORKFLOWS, filter(costs.get, costs), key=costs.__getitem__)
        return {
            "cost_usd": sum(costs.values()),
            "unpriced_calls": unpriced_calls,
            "run_count": run_count,
            "workflows": [{"workflow": name, "cost_usd": costs[name]} for name in workflows],
        }

    def _read_total(self, entry: RunEntry) -> Spend:
        summary = entry.cached_summary
        if summary.spend is not None:
            return summary.spend
        if entry.id in self._interrupted_totals:
            return self._interrupted_totals[entry.id]
        if summary.state is RunStatus.UNREADABLE:
            return Spend()
        start_time, total = time.monotonic(), Spend()
        with suppress(NikaError), self._history.open_index(entry.id, start_time + self._remaining_seconds) as index:
            total = index.state.total_spend
            if index.unread_size:
                self.is_complete = False
            elif summary.state is RunStatus.INTERRUPTED:
                self._interrupted_totals[entry.id] = total
        self._remaining_seconds -= time.monotonic() - start_time
        return total
