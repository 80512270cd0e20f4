"""Tools that reach the network."""

import re
from collections.abc import Iterable

from nika.catalog.tools.declaration import (
    INVALID_ARGUMENT_CODE,
    UNKNOWN_VALUE,
    Args,
    ArgumentError,
    RequiredAccess,
    Tool,
    build_required_access,
    declare_any,
    declare_enum,
    declare_object,
    declare_parameter,
    return_false,
    validate_mode_arguments,
)
from nika.catalog.tools.fetch_options import REDIRECTS_PARAMETER, RESPONSE_PARAMETER, validate_response_options

CONNECTION_ERROR_CODE = "NIKA-BUILTIN-FETCH-002"
CHANNEL_ERROR_CODE = "NIKA-BUILTIN-NOTIFY-001"
# The local part has none of `%`, `!`, `"` and `=?`, with which a server or a parser could find another recipient in it.
EMAIL_ADDRESS_PATTERN = r"[A-Za-z0-9_+'=-]+(\.[A-Za-z0-9_+'=-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*"

_SCALAR = {"type": ["string", "number", "boolean"]}
_BODY_ARGUMENTS = ("body", "form", "multipart")
_MODES = dict.fromkeys(("markdown", "article", "text", "metadata", "links", "feed", "sitemap", "raw"), "") | {
    "selector": "selector",
    "jq": "jq",
    "json": "",
}
_MULTIPART_PART = declare_object(
    "name",
    name=declare_parameter("string", "The field's name."),
    value=declare_parameter("string", "A text part."),
    path=declare_parameter("string", "A file part."),
    filename=declare_parameter("string", "The name that the file is sent under."),
    content_type=declare_parameter("string", "The file's media type."),
)


def _validate_destination(args: Args) -> Iterable[ArgumentError]:
    if "connection" not in args:
        if "url" not in args:
            yield ArgumentError(INVALID_ARGUMENT_CODE, "nika:fetch needs `url`, or `connection` and `path`")
        elif "path" in args:
            yield ArgumentError(CONNECTION_ERROR_CODE, "`path` goes with `connection`, not with `url`", "path")
        return
    if "path" not in args:
        yield ArgumentError(CONNECTION_ERROR_CODE, "`connection` needs `path`", "connection")
    for name in ("url", "traverse"):
        if name in args:
            yield ArgumentError(CONNECTION_ERROR_CODE, f"`connection` does not take `{name}`", name)


def _validate_fetch(args: Args) -> Iterable[ArgumentError]:
    yield from _validate_destination(args)
    method = args.get("method", "GET")
    if "traverse" in args:
        for name in ("mode", "selector", "jq", "response", "redirects", *_BODY_ARGUMENTS):
            if name in args:
                yield ArgumentError(
                    INVALID_ARGUMENT_CODE,
                    f"a crawl has its own fixed result, so `traverse` does not take `{name}`",
                    name,
                )
        if method not in ("GET", UNKNOWN_VALUE):
            yield ArgumentError(INVALID_ARGUMENT_CODE, "`traverse` only makes GET requests", "method")
        return
    yield from validate_mode_arguments(args, "mode", "markdown", _MODES)
    yield from validate_response_options(args)
    body_arguments = [name for name in _BODY_ARGUMENTS if name in args]
    if len(body_arguments) > 1:
        yield ArgumentError(
            INVALID_ARGUMENT_CODE,
            f"a request has one body, so give `{body_arguments[0]}` or `{body_arguments[1]}`",
            body_arguments[1],
        )
    elif body_arguments and body_arguments[0] != "body":
        yield from _validate_form(args, body_arguments[0])


def _find_crawl_headers(args: Args) -> Iterable[ArgumentError]:
    if "traverse" in args and "headers" in args:
        yield ArgumentError(INVALID_ARGUMENT_CODE, "`traverse` does not take `headers`", "headers")


def _validate_form(args: Args, name: str) -> Iterable[ArgumentError]:
    if args.get("method") not in ("POST", "PUT", "PATCH", UNKNOWN_VALUE):
        yield ArgumentError(INVALID_ARGUMENT_CODE, f"`{name}` needs `method` to be POST, PUT or PATCH", name)
    headers = args.get("headers")
    for header in headers if isinstance(headers, dict) else ():
        if header.lower() == "content-type":
            yield ArgumentError(
                INVALID_ARGUMENT_CODE,
                f"`{name}` sets the content type itself; remove this header",
                "headers",
                (header,),
            )
    for index, part in _enumerate_parts(args):
        if ("value" in part) == ("path" in part):
            yield ArgumentError(INVALID_ARGUMENT_CODE, "a part has exactly one of `value` and `path`", name, (index,))
        elif "value" in part and len(part) > 2:
            yield ArgumentError(
                INVALID_ARGUMENT_CODE, "`filename` and `content_type` go with `path`, not `value`", name, (index,)
            )


def _enumerate_parts(args: Args) -> list[tuple[int, Args]]:
    parts = args.get("multipart")
    return [pair for pair in enumerate(parts) if isinstance(pair[1], dict)] if isinstance(parts, list) else []


def _get_fetch_access(args: Args) -> Iterable[RequiredAccess]:
    argument = "path" if "connection" in args and "url" not in args else "url"  # a path follows the base URL
    yield build_required_access("net", args.get(argument), argument)
    for _, part in _enumerate_parts(args):
        if "path" in part:
            yield build_required_access("read", part["path"], "multipart", is_runtime_only=True)


def _get_notify_access(args: Args) -> Iterable[RequiredAccess]:
    channel, target = args.get("channel"), args.get("target")
    if channel == "email":  # the recipient's domain is the host that the message reaches
        target = f"smtp://{target.rpartition('@')[2]}/" if isinstance(target, str) else None
    if channel != "sms":
        yield build_required_access("net", target, "target")


def _validate_notification(args: Args) -> Iterable[ArgumentError]:
    channel, target = args.get("channel"), args.get("target")
    if channel == "sms":
        message = "this engine cannot send SMS. Call your provider's API with `nika:fetch`."
        yield ArgumentError(CHANNEL_ERROR_CODE, message, "channel")
    elif channel == "email" and isinstance(target, str) and not re.fullmatch(EMAIL_ADDRESS_PATTERN, target):
        message = "with `channel: email`, `target` must be one address in ASCII, such as `ops@example.com`."
        yield ArgumentError(CHANNEL_ERROR_CODE, message, "target")


NETWORK_TOOLS = (
    Tool(
        name="nika:fetch",
        description="Make an HTTP request, and extract content from the response.",
        parameters=declare_object(
            url=declare_parameter("string", "An http or https URL. It is required without `connection`.", minLength=1),
            connection=declare_parameter("string", "A connection in nika.yaml. An agent cannot use one."),
            path=declare_parameter("string", "What follows the base URL of `connection`, starting with `/`."),
            method=declare_enum("GET POST PUT DELETE PATCH HEAD", "The request's method.", default="GET"),
            headers=declare_parameter("object", "Request headers.", additionalProperties=_SCALAR),
            body=declare_any("The request's body. Anything but text or bytes is sent as JSON."),
            form=declare_parameter("object", "Fields, sent URL-encoded.", additionalProperties=_SCALAR),
            multipart=declare_parameter(
                "array", "Fields and files to upload.", items=_MULTIPART_PART, minItems=1, maxItems=64
            ),
            mode=declare_enum(" ".join(_MODES), "What to extract.", default="markdown"),
            selector=declare_parameter("string", "A CSS selector, for `mode: selector`."),
            jq=declare_parameter("string", "A jq program, for `mode: jq`."),
            response=RESPONSE_PARAMETER,
            redirects=REDIRECTS_PARAMETER,
            traverse={
                "description": "Crawl the same origin, breadth first.",
                **declare_object(
                    "max_pages",
                    max_pages=declare_parameter(
                        "integer", "The maximum number of pages to request.", minimum=1, maximum=25
                    ),
                    respect_robots=declare_parameter("boolean", "Obey robots.txt.", default=True),
                ),
            },
        ),
        returns="text or a value, depending on `mode`",
        implementation="nika.tools.fetch.tool:fetch_url",
        get_required_access=_get_fetch_access,
        is_repeatable=lambda args: args.get("method", "GET") in ("GET", "HEAD"),
        find_argument_errors=_validate_fetch,
        find_portability_errors=_find_crawl_headers,
        list_extensions=lambda args: ["mode"] if args.get("mode") == "json" else [],
        task_only_arguments=("connection", "path"),
        grammars={"jq": "jq"},
    ),
    Tool(
        name="nika:notify",
        description="Send a message to a webhook, or by email.",
        parameters=declare_object(
            "target",
            "message",
            target=declare_parameter("string", "The webhook's URL, or the recipient's address.", minLength=1),
            message=declare_parameter("string", "The message."),
            channel=declare_enum(
                "webhook slack discord email sms", "The kind of receiver. `sms` is refused.", default="webhook"
            ),
            severity=declare_parameter("string", "The severity, such as `warning` or `critical`.", default="info"),
            data=declare_any("A value to send with the message."),
        ),
        returns="null",
        implementation="nika.tools.fetch.notify:send_notification",
        get_required_access=_get_notify_access,
        find_argument_errors=_validate_notification,
        is_repeatable=return_false,
    ),
)
