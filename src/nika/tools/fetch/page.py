"""The modes that parse an HTML page."""

import re
from collections.abc import Iterable
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from nika.errors import NikaError
from nika.tools.fetch.document import Document
from nika.tools.fetch.limits import FETCH_ERROR_CODE

_INVISIBLE_SELECTOR = "script, style, noscript, template, svg"
_BOILERPLATE_SELECTOR = (
    "nav, footer:not(article footer, blockquote footer), [role=navigation], [role=contentinfo], "
    ".ad, .ads, .advert, .advertisement, .adsbygoogle"
)
# Before a `{`, `#add` is a selector.
_COLOR = re.compile(r"(?:#(?:[0-9a-f]{6}|[0-9a-f]{3})\b|(?:rgb|hsl)a?\([0-9.,%/ ]{5,40}\))(?![^;{}]{0,200}\{)")


class Page:
    """A parsed HTML document. The text and Markdown conversions mutate `tree`, so they must come last."""

    def __init__(self, document: Document) -> None:
        # With no charset in the header, the parser honours a byte-order mark or the page's own <meta>.
        source = document.decode_text("replace") if document.charset else document.body
        self.tree = LexborHTMLParser(source, encoding=True, scripting=True)
        self.base_url = document.url
        self.base_url = self.resolve_url(self.get_attribute("base[href]", "href")) or document.url

    def resolve_url(self, reference: str | None) -> str:
        """Return `reference` as an absolute URL, or "" if it is empty or invalid."""
        try:
            return urljoin(self.base_url, reference.strip()) if reference else ""
        except ValueError:
            return ""

    def get_attribute(self, selector: str, name: str) -> str:
        node = self.tree.css_first(selector)
        return (node.attrs.get(name) or "").strip() if node else ""

    def extract_links(self) -> list[str]:
        urls = (self.resolve_url(node.attrs.get("href")) for node in self.tree.css("a[href]"))
        return _deduplicate(link for link in urls if not link.lower().startswith(("javascript:", "data:")))

    def extract_images(self) -> list[str]:
        return _deduplicate(map(self._get_image_url, self.tree.css("img")))

    def extract_colors(self) -> list[str]:
        styles = [self.get_attribute("meta[name=theme-color]", "content")]
        styles += [node.text() for node in self.tree.css("style")]
        styles += [node.attrs.get("style") or "" for node in self.tree.css("[style]")]
        return _deduplicate(_COLOR.findall(";".join(styles).lower()))

    def extract_headings(self) -> list[str]:
        return _deduplicate(map(get_collapsed_text, self.tree.css("h1, h2, h3")))

    def select_html(self, selector: str) -> str:
        try:
            nodes = {node.mem_id: node for node in self.tree.css(selector)}  # once, however many parts match it
        except SelectolaxError:
            raise NikaError(FETCH_ERROR_CODE, f"`{selector}` is not a CSS selector.") from None
        return "\n".join(node.html or "" for node in nodes.values())

    def extract_text(self) -> str:
        return self._convert_body(_INVISIBLE_SELECTOR, "plain")

    def extract_markdown(self) -> str:
        for node in self.tree.css("img"):
            if source := self._get_image_url(node):
                node.attrs["src"] = source
        return self._convert_body(f"{_INVISIBLE_SELECTOR}, {_BOILERPLATE_SELECTOR}", "markdown")

    def extract_article(self) -> str:
        import trafilatura

        for node in self.tree.css("a[href]"):
            node.attrs["href"] = self.resolve_url(node.attrs.get("href"))
        # The extractor keeps the source's indentation, which Markdown reads as code.
        for node in self.tree.css("body :not(pre, pre *, script, style, noscript, textarea)"):
            for child in list(node.iter(include_text=True)):
                if "\n" in (text := child.text_content or ""):
                    child.replace_with(re.sub(r"[ \t\n]+", " ", text))
        article = trafilatura.extract(
            self.tree.html or "",
            url=self.base_url,
            output_format="markdown",
            include_links=True,
            include_comments=False,
        )
        return article or self.extract_markdown()

    def _get_image_url(self, node: LexborNode) -> str:
        """Return the image's URL. A lazily loaded image has only a placeholder in `src`."""
        attributes = node.attributes
        candidates = re.findall(
            r"(?:^|[\s,])([^\s,]\S*)\s+(\d+(?:\.\d+)?)[wx]",
            attributes.get("data-srcset") or attributes.get("srcset") or "",
        )
        largest = max(candidates, key=lambda candidate: float(candidate[1]))[0] if candidates else None
        sources = (largest, attributes.get("data-src"), attributes.get("data-lazy-src"), attributes.get("src"))
        return self.resolve_url(next((source for source in sources if source and not source.startswith("data:")), None))

    def _convert_body(self, removed_selector: str, output_format: str) -> str:
        from html_to_markdown import ConversionOptions, PreprocessingOptions, WarningKind, convert

        for node in self.tree.css(f"body :is({removed_selector})"):
            node.decompose(recursive=False)
        options = ConversionOptions(
            output_format=output_format,
            base_url=self.base_url,
            extract_metadata=False,
            inline_data_media="alt_text_only",
            # The library's preprocessing also drops forms and headers, which often contain the content or its title.
            preprocessing=PreprocessingOptions(enabled=False),
        )
        result = convert((self.tree.body.html or "") if self.tree.body else "", options)
        if any(warning.kind == WarningKind.DEPTH_LIMIT_EXCEEDED for warning in result.warnings):
            raise NikaError(FETCH_ERROR_CODE, "the page's elements are nested too deeply to convert. Use `mode: raw`.")
        return (result.content or "").strip()


def get_collapsed_text(node: LexborNode | None) -> str:
    """Return the text of `node` with whitespace collapsed."""
    return " ".join(node.text().split()) if node else ""


def _deduplicate(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))
