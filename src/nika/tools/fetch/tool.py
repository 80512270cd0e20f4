"""`nika:fetch`."""

from functools import partial
from typing import Any

from pyreqwest.http import Url

from nika.catalog.tools.fetch_options import is_status_accepted
from nika.errors import NikaError
from nika.language.external_json import decode_external_json
from nika.language.hosts import classify_code_url
from nika.tools.context import ToolContext
from nika.tools.fetch.document import Document
from nika.tools.fetch.exchange import REDIRECT_STATUSES, Exchange, Failure, FetchResult
from nika.tools.fetch.limits import FETCH_ERROR_CODE, MAX_REDIRECTS
from nika.tools.fetch.observation import build_observation, describe_failed_hops, find_challenge
from nika.tools.fetch.request_body import build_headers_and_body


async def fetch_url(args: dict[str, Any], context: ToolContext) -> Any:
    """Request `url`, and return the output of `mode`, or that of a crawl if `traverse` is given.

    With `response` or `redirects`, that output is the `body` of an object that describes the response.
    """
    headers, body = await build_headers_and_body(args, context)
    reports_tls = args.get("response", {}).get("tls", False)
    if "connection" in args:
        from nika.tools.fetch.connection import ConnectionExchange

        exchange: Exchange = ConnectionExchange(context, args, headers, reports_tls=reports_tls)
    else:
        exchange = Exchange(context, FETCH_ERROR_CODE, args["url"], headers, reports_tls=reports_tls)
    try:
        if "traverse" in args:
            from nika.tools.fetch.crawl import Crawl

            return await Crawl(exchange, context, partial(_check_not_code, context), **args["traverse"]).run()
        async with exchange.apply_timeout():
            return exchange.mask_output(await _fetch_page(exchange, body, args, context))
    except NikaError as error:
        _add_hops(error, exchange.results if "redirects" in args else [])
        # The server may have committed the request, so a retry could repeat its effect.
        error.transient &= args.get("method", "GET") in ("GET", "HEAD") or "idempotency-key" in headers
        raise


async def _fetch_page(exchange: Exchange, body: bytes | None, args: dict[str, Any], context: ToolContext) -> Any:
    redirects = args.get("redirects", {})
    result = await exchange.send_request(
        args.get("method", "GET"),
        exchange.url,
        body,
        check_url=partial(_check_not_code, context),
        redirect_statuses=REDIRECT_STATUSES if redirects.get("follow", True) else (),
        max_redirects=redirects.get("max", MAX_REDIRECTS),
    )
    accepted = args.get("response", {}).get("accept")
    try:
        _check_response(exchange, result, accepted)
        output = await _extract_output(result, args, context)
    except NikaError as error:
        error.details.setdefault("failure", Failure.EXTRACT.value)
        if accepted:
            error.details |= {"status_code": result.response.status, "accepted": accepted}
        raise
    return build_observation(exchange.results, output, args) if "response" in args or "redirects" in args else output


def _check_response(exchange: Exchange, result: FetchResult, accepted: list[int | str] | None) -> None:
    """Raise unless the status is in `accepted`. Without `accepted`, it must be 2xx and not a bot challenge."""
    status, challenge = result.response.status, find_challenge(result.response)
    if not is_status_accepted(status, accepted or ["2xx"]):
        error = exchange.build_status_error(result, result.redacted_url)
        if challenge:
            error.details["challenge"], error.transient = challenge, False
        raise error
    if challenge and not accepted:
        raise exchange.build_error(
            Failure.CHALLENGE,
            f"{result.redacted_url} answered with a bot challenge (`{challenge['header']}`) instead of the page. "
            "Use the site's API, if it has one.",
            status_code=status,
            challenge=challenge,
        )


def _add_hops(error: NikaError, results: list[FetchResult]) -> None:
    """Set `details.redirects` of `error` from `results`, or remove it if there are none."""
    stop_reason = error.details.pop("redirects", {})
    if results:
        hops = describe_failed_hops(results, is_denied=error.category == "security_error")
        error.details["redirects"] = stop_reason | {"hops": hops}


async def _check_not_code(context: ToolContext, url: Url) -> None:
    if not context.effect.code_is_data and (code_kind := classify_code_url(str(url))):
        raise NikaError(
            "NIKA-SEC-004",
            f"{url.origin_ascii}{url.path} is a code file ({code_kind}). "
            "If it is only read, declare that on the task with "
            '`lift: [{law: data-as-code, because: "…"}]`; if it is run, download it in an `exec` task.',
        )


async def _extract_output(result: FetchResult, args: dict[str, Any], context: ToolContext) -> Any:
    document, mode = result.document, args.get("mode", "markdown")
    if mode == "jq":
        return await _query_json(_decode_json(document, mode), args["jq"], context)
    if mode == "json":
        return _decode_json(document, mode)
    # JSON or plain text has no markup to remove, and reading it as HTML would damage it.
    if mode in ("markdown", "article", "text") and not document.is_html:
        return document.decode_plain_text()
    if mode == "raw":
        return document.decode_text()
    from nika.tools.fetch.extractors import extract_content

    return await extract_content(document, mode, args.get("selector", ""), context)


def _decode_json(document: Document, mode: str) -> Any:
    try:
        return decode_external_json(document.decode_text()) if document.body else None
    except (ValueError, RecursionError) as error:
        raise document.build_mode_error(f"is not JSON, which `mode: {mode}` needs ({error})") from None


async def _query_json(value: Any, program: str, context: ToolContext) -> Any:
    from nika.tools.jq import run_jq

    try:
        return await run_jq({"expression": program, "input": value}, context)
    except NikaError as error:
        raise NikaError(FETCH_ERROR_CODE, f"`jq` failed on the response: {error.message}") from None
