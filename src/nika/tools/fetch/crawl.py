"""`traverse`: a bounded, breadth-first crawl of one origin."""

from collections import deque
from collections.abc import Awaitable, Callable
from itertools import chain
from typing import Any

from protego import Protego
from pyreqwest.http import Url

from nika.errors import NikaError
from nika.tools.context import ToolContext
from nika.tools.fetch.exchange import Exchange, Failure
from nika.tools.fetch.extractors import extract_content

_ROBOTS_USER_AGENT = "nika-py"
_MAX_ROBOTS_BYTES = 512 << 10  # RFC 9309 asks for at least 500 KiB


class Crawl:
    """One crawl. `check_url` is awaited before each request, redirects included, and raises to deny it."""

    def __init__(
        self,
        exchange: Exchange,
        context: ToolContext,
        check_url: Callable[[Url], Awaitable[None]],
        max_pages: int,
        respect_robots: bool = True,
    ) -> None:
        self._exchange, self._context, self._check_url = exchange, context, check_url
        self._max_pages, self._respect_robots = max_pages, respect_robots
        self._robots: dict[str, Protego] = {}
        self._origin: str | None = None  # the origin of the first page, after redirects
        self._queue: deque[Url] = deque()
        self._queued: set[str] = set()
        self._visited: set[str] = set()
        self._pages: list[dict[str, Any]] = []

    async def run(self) -> dict[str, Any]:
        """Return the crawl's output. A failure of the first page is raised; that of a later page is listed."""
        await self._visit_page(self._exchange.url)
        request_count = 1
        while self._queue and request_count < self._max_pages:
            url = self._queue.popleft()
            if str(url) in self._visited or not await self._is_allowed_by_robots(url):
                continue
            request_count += 1
            try:
                await self._visit_page(url)
            except NikaError as error:
                status = error.details.get("status_code")
                self._pages.append({"url": str(url)} | ({"status": status} if status else {"error": str(error)}))
        return {
            "url": self._pages[0]["url"],
            "page_count": len(self._pages),
            "pages": self._pages,
            "assets": {
                "images": self._collect_distinct("images")[:40],
                "colors": self._collect_distinct("colors")[:30],
            },
        }

    async def _visit_page(self, url: Url) -> None:
        async with self._exchange.apply_timeout():
            result = await self._exchange.send_request("GET", url, check_url=self._check_crawl_url)
            if not result.is_success:
                raise self._exchange.build_status_error(result, result.redacted_url)
            if str(result.url) in self._visited:  # a redirect to a page that is already listed
                return
            self._visited.add(str(result.url))
            summary = await extract_content(result.document, "digest", "", self._context)
        self._origin = result.url.origin_ascii
        links = summary["links"]
        self._pages.append({"url": str(result.url), "status": result.response.status, **summary, "links": links[:30]})
        for link in filter(Url.is_valid, links):
            target = Url(link).with_fragment(None)
            if target.origin_ascii == self._origin and str(target) not in self._queued:
                self._queued.add(str(target))
                self._queue.append(target)

    async def _check_crawl_url(self, url: Url) -> None:
        await self._check_url(url)
        if self._origin not in (None, url.origin_ascii):
            raise self._exchange.build_error(
                Failure.OTHER, f"the page redirects to {url.origin_ascii}, and a crawl stays on one origin."
            )
        if not await self._is_allowed_by_robots(url):
            raise self._exchange.build_error(
                Failure.OTHER, f"the robots.txt of {url.origin_ascii} does not allow a crawl of {url.path}."
            )

    async def _is_allowed_by_robots(self, url: Url) -> bool:
        if not self._respect_robots:
            return True
        if url.origin_ascii not in self._robots:
            self._robots[url.origin_ascii] = Protego.parse(await self._fetch_robots_text(url))
        return self._robots[url.origin_ascii].can_fetch(str(url), _ROBOTS_USER_AGENT)

    async def _fetch_robots_text(self, url: Url) -> str:
        """Return the origin's robots.txt, or "" if it has none. Per RFC 9309, an unreachable one disallows all."""
        try:
            result = await self._exchange.send_request("GET", url.join("/robots.txt"), check_url=self._check_url)
        except NikaError as error:
            if error.transient:
                raise
            return ""  # a denied host is denied again for the page itself
        if result.response.status >= 500:
            status_error = self._exchange.build_status_error(
                result, f"no page may be crawled, since {result.redacted_url}"
            )
            status_error.details["failure"] = Failure.OTHER.value  # `status` describes only the page's own response
            raise status_error
        if result.is_success and result.body_error and result.body_error.transient:
            raise result.body_error
        return result.response.body[:_MAX_ROBOTS_BYTES].decode("utf-8-sig", "replace") if result.is_success else ""

    def _collect_distinct(self, key: str) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(page.get(key, ()) for page in self._pages)))
