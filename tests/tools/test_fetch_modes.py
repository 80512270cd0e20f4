# ruff: noqa: F401, F811 (imported fixtures)
import asyncio
import gzip
import json

import pytest
from support.web_server import run_with_context, site

from nika.errors import NikaError
from nika.tools.fetch.tool import fetch_url

PAGE = """<!doctype html><html lang=en><head><title>The  title</title><base href="http://site.test/docs/">
<style>p {color: red}</style><script>track()</script></head><body>
<header><h1>Heading</h1></header><nav><a href="/home">Menu</a></nav><div class="ad">Buy</div>
<form><p class=lead>Some <b>bold</b> and a <a href="a?x=1&amp;y=2">link</a>.</p></form>
<ul><li>one<li>two</ul><pre><code>a &lt; b</code></pre>
<img alt=lazy src="data:image/gif;base64,AA" data-src="real.png">
<img alt=sized src="s.png" srcset="w_1,h_1/l.png 800w, m.png 400w">
<a href="javascript:go()"></a><a href="/home"></a><a href="http://[bad"></a>
<footer>Small print</footer></body></html>"""


@pytest.fixture
def extract(site, tmp_path):
    def call(mode, body, content_type="text/html", **args):
        url = site.add_page("/dir/page", body, content_type)
        return run_with_context(tmp_path, lambda context: fetch_url({"url": url, "mode": mode, **args}, context))

    return call


def test_markdown_keeps_content_and_drops_boilerplate(extract):
    markdown = extract("markdown", PAGE)
    assert markdown.startswith(
        "# Heading\n\nSome **bold** and a [link](http://site.test/docs/a?x=1&y=2).\n\n- one\n- two"
    )
    assert "```\na < b\n```" in markdown
    assert "![lazy](http://site.test/docs/real.png)" in markdown
    assert "![sized](http://site.test/docs/w_1,h_1/l.png)" in markdown
    assert not any(word in markdown for word in ("Menu", "Buy", "Small print", "track", "color"))


def test_text_keeps_headers_and_footers(extract):
    text = extract("text", PAGE)
    assert text.startswith("Heading\n")
    assert "Some bold and a link." in text
    assert text.endswith("Small print")
    assert "track" not in text


def test_article_extracts_only_main_content(extract, site):
    paragraphs = "".join(
        f"<p>Paragraph {n} tells\n      the story at some length, as news does, <a href=more>here</a>.</p>"
        for n in range(9)
    )
    page = f"<nav>Menu</nav><div class=sidebar>Related posts</div><article><h1>News</h1>{paragraphs}</article>"
    article = extract(
        "article", f"<html><body>{page}<div id=comments><p>First! What a fine story.</p></div></body></html>"
    )
    assert f"Paragraph 8 tells the story at some length, as news does, [here]({site.url}/dir/more)." in article
    assert not any(word in article for word in ("Menu", "Related", "First!"))


def test_selector_returns_each_element_once(extract):
    assert extract("selector", PAGE, selector="li, ul > li") == "<li>one</li>\n<li>two</li>"
    assert extract("selector", PAGE, selector=".absent") == ""


def test_links_are_absolute_and_listed_once(extract):
    assert extract("links", PAGE) == ["http://site.test/home", "http://site.test/docs/a?x=1&y=2"]


def test_jq_mode_queries_json_response(extract):
    assert extract("jq", '\ufeff{"users": [{"n": 1}, {"n": 2}]}', "application/json", jq="[.users[].n]") == [1, 2]
    assert extract("jq", "", "application/json", jq=".") is None


def test_metadata_includes_tags_json_ld_and_microdata(extract, site):
    page = """<html lang=fr><meta property=og:title content=Fallback><meta property=og:image content=/og.png>
    <meta name=Description content=About><meta name=twitter:card content=summary><link rel=canonical href=c>
    <link rel="shortcut icon" href=/i.ico><link rel=alternate hreflang=en href=/en>
    <script type=application/ld+json>{broken</script><script type=application/ld+json>[{"@type": "A"}]</script>
    <div itemscope itemtype=https://schema.org/Product itemref=extra><p><b itemprop=name> Widget </b></p>
    <div itemprop=offers itemscope><meta itemprop=price content=9.5></div></div><a id=extra itemprop=url href=/w></a>"""
    assert extract("metadata", page) == {
        "title": "Fallback",
        "description": "About",
        "canonical": f"{site.url}/dir/c",
        "lang": "fr",
        "favicon": f"{site.url}/i.ico",
        "alternates": [{"href": f"{site.url}/en", "hreflang": "en"}],
        "og": {"title": "Fallback", "image": f"{site.url}/og.png"},
        "twitter": {"card": "summary"},
        "jsonld": [{"@type": "A"}],
        "microdata": [
            {
                "type": ["https://schema.org/Product"],
                "properties": {
                    "name": ["Widget"],
                    "offers": [{"properties": {"price": ["9.5"]}}],
                    "url": [f"{site.url}/w"],
                },
            }
        ],
    }
    assert extract("metadata", "<p>bare") == {"og": {}, "twitter": {}}


RSS = """<?xml version="1.0" encoding="iso-8859-1"?>
<rss version="2.0" xmlns:content="http://purl.org/rss/1.0/modules/content/">
<channel><title>Café</title><link>http://site.test/</link>
<lastBuildDate>Fri, 22 May 2026 12:00:00 +0200</lastBuildDate>
<item><guid>1</guid><title>One</title><link>http://site.test/1</link><description>Short</description>
<content:encoded>&lt;p>Long</content:encoded><pubDate>Fri, 22 May 2026 11:00:00 +0200</pubDate>
<category>news</category>
<enclosure url="http://site.test/1.mp3" type="audio/mpeg" length="12"/></item></channel></rss>"""


@pytest.mark.parametrize(("encoding", "content_type"), [("latin-1", "text/xml"), ("utf-8", "text/xml; charset=utf-8")])
def test_rss_feed_is_parsed(extract, encoding, content_type):
    assert extract("feed", RSS.encode(encoding), content_type) == {
        "title": "Café",
        "link": "http://site.test/",
        "updated": "2026-05-22T10:00:00Z",
        "items": [
            {
                "id": "1",
                "title": "One",
                "link": "http://site.test/1",
                "summary": "Short",
                "content": "<p>Long",
                "published": "2026-05-22T09:00:00Z",
                "categories": ["news"],
                "media": [{"url": "http://site.test/1.mp3", "type": "audio/mpeg", "size": 12}],
            }
        ],
    }


def test_atom_and_json_feed(extract, site):
    atom = '<feed xmlns="http://www.w3.org/2005/Atom"><title>A</title><entry><id>1</id><link href="/1"/></entry></feed>'
    assert extract("feed", atom, "application/atom+xml")["items"] == [{"id": "1", "link": f"{site.url}/1"}]
    feed = {"version": "https://jsonfeed.org/version/1.1", "title": "J", "items": [{"id": "1", "content_html": "<p>x"}]}
    assert extract("feed", json.dumps(feed), "application/feed+json") == {
        "title": "J",
        "items": [{"id": "1", "content": "<p>x"}],
    }


def test_plain_gzipped_and_index_sitemaps_are_parsed(extract):
    urls = b"""\n<?xml version="1.0"?><urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:i="urn:image">
    <url><i:loc>no</i:loc><loc> http://a.test/ </loc><lastmod>2026-05-20</lastmod></url>
    <url><loc>b</loc></url></urlset>"""
    expected = [{"loc": "http://a.test/", "lastmod": "2026-05-20"}, {"loc": "b"}]
    assert (
        extract("sitemap", urls, "text/xml") == extract("sitemap", gzip.compress(urls), "application/gzip") == expected
    )
    assert extract("sitemap", "<sitemapindex><sitemap><loc>s</loc></sitemap></sitemapindex>", "text/xml") == [
        {"loc": "s"}
    ]


@pytest.mark.parametrize("mode", ["feed", "sitemap"])
def test_xml_cannot_read_external_file_or_url(extract, site, tmp_path, mode):
    (tmp_path / "private").write_text("PRIVATE")
    root = {
        "feed": "<rss><channel><title>&a;</title></channel></rss>",
        "sitemap": "<urlset><url><loc>&a;</loc></url></urlset>",
    }
    for body in (f'<!DOCTYPE r [<!ENTITY a SYSTEM "file://{tmp_path}/private">]>{root[mode]}', f"{site.url}/inner"):
        try:
            output = extract(mode, body, "text/xml; charset=utf-8")
        except NikaError as error:
            output = error.message
        assert "PRIVATE" not in str(output)
        assert "/inner" not in site.paths


@pytest.mark.parametrize("mode", ["markdown", "article", "text", "raw"])
def test_non_html_response_is_unchanged(extract, mode):
    assert extract(mode, '{"a": "<b>x</b>  &amp;"}\n', "application/json") == '{"a": "<b>x</b>  &amp;"}\n'


@pytest.mark.parametrize(
    ("mode", "body", "content_type"),
    [
        ("raw", "“é”".encode("cp1252"), "text/plain; charset=ISO-8859-1"),
        ("raw", "“é”".encode("utf-16"), "text/plain"),
        ("text", "<meta charset=windows-1252><p>“é”".encode("cp1252"), "text/html"),
        ("text", "<meta charset=windows-1252><p>“é”".encode(), 'text/html; charset="UTF-8"'),
        ("text", "<p>“é”".encode(), None),
    ],
)
def test_declared_charset_is_used(extract, mode, body, content_type):
    assert extract(mode, body, content_type) == "“é”"


@pytest.mark.parametrize(
    ("mode", "body", "args", "expected_message"),
    [
        ("raw", b"\xff\xd8\xff", {}, "not UTF-8 text"),
        ("jq", "<p>", {"jq": "."}, "not JSON"),
        ("jq", "[1, 2]", {"jq": ".[]"}, "jq"),
        ("selector", "<p>", {"selector": "p >>> ["}, "not a CSS selector"),
        ("feed", "<html><body>hello</body></html>", {}, "not an RSS"),
        ("sitemap", "<html/>", {}, "root is <html>"),
        ("markdown", "<div>" * 2000 + "lost", {}, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_response_incompatible_with_mode_fails(extract, mode, body, args, expected_message):
    with pytest.raises(NikaError, match=expected_message) as caught:
        extract(mode, body, **args)
    assert caught.value.code == "NIKA-BUILTIN-FETCH-001"
    assert not caught.value.transient


def test_slow_extraction_can_be_cancelled(site, tmp_path):
    async def action(context):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(fetch_url({"url": site.add_page("/deep", "<div>" * 2_000_000)}, context), 0.7)
        return await asyncio.gather(
            *(fetch_url({"url": site.add_page(f"/{n}", f"<p>{n}")}, context) for n in range(20))
        )

    assert run_with_context(tmp_path, action) == [str(n) for n in range(20)]
