import asyncio
import gzip
import itertools
import tracemalloc
import zlib

import pytest

from cyclops.toolkit import ToolError
from cyclops.tools.web import SsrfBlockedError, web_fetch_tool

TEXT = b"Some words. " * 20_000


async def test_five_redirects_are_followed_and_six_are_not(site, fetch):
    site.page("/0", "end")
    urls = [site.redirect(f"/{hop}", f"{hop - 1}") for hop in range(1, 7)]
    result = await fetch(urls[4])
    assert (result["url"], result["body"]) == (f"{site.url}/0", "end")
    with pytest.raises(ToolError, match="5 redirects"):
        await fetch(urls[5])


@pytest.mark.parametrize("target", ["http://inner.test/", "http://10.0.0.1/", "file:///notes.txt"])
async def test_each_redirect_is_checked(site, fetch, network, target):
    network.names["inner.test"] = ["10.0.0.1"]
    with pytest.raises(SsrfBlockedError, match="redirect"):
        await fetch(site.redirect("/", target))
    assert network.dialled == [site.server_address]


async def test_a_redirect_may_not_leave_the_host_list(start_site, fetch):
    first, second = start_site("a.test"), start_site("b.test")
    with pytest.raises(SsrfBlockedError, match="allowed_hosts"):
        await fetch(first.redirect("/", second.page("/")), allowed_hosts=["a.test"])
    assert second.requests == []


async def test_tls_and_the_host_header_go_by_name(start_site, fetch, trust, network):
    site = start_site("a.test", certificate_for="a.test")
    assert (await fetch(site.page("/", "safe"), ssl_context=trust))["body"] == "safe"
    assert site.requests[0].headers["host"] == f"a.test:{site.server_port}"
    assert network.dialled == [site.server_address]


async def test_an_unknown_authority_is_refused(start_site, fetch):
    with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
        await fetch(start_site("a.test", certificate_for="a.test").page("/"))


async def test_another_name_at_the_same_address_gets_its_own_certificate_check(
    start_site, trust, network
):
    url = start_site("a.test", certificate_for="a.test").page("/")
    network.names["b.test"] = ["127.0.0.1"]
    tool = web_fetch_tool(allow_private_hosts=True, ssl_context=trust)
    await tool.execute(url=url)
    with pytest.raises(ToolError, match="mismatch"):
        await tool.execute(url=url.replace("a.test", "b.test"))


async def test_fetches_share_a_connection_and_keep_no_cookies(site, network):
    site.page("/end", "hello", set_cookie="id=1")
    tool, url = web_fetch_tool(allow_private_hosts=True), site.redirect("/", "/end")
    for _ in range(20):
        assert (await tool.execute(url=url))["body"] == "hello"
    assert len(network.dialled) == 1
    assert not any("cookie" in request.headers for request in site.requests)


def test_one_tool_serves_one_event_loop_after_another(site):
    tool, url = web_fetch_tool(allow_private_hosts=True), site.page("/", "hello")
    assert [asyncio.run(tool.execute(url=url))["body"] for _ in range(2)] == ["hello"] * 2


async def test_a_named_proxy_carries_the_request(site, network):
    network.names["far.test"] = ["93.184.216.34"]
    site.page("http://far.test/page", "by proxy")
    result = await web_fetch_tool(proxy=site.url).execute(url="http://far.test/page")
    assert result["body"] == "by proxy"
    assert network.dialled == [site.server_address]


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("gzip", gzip.compress(TEXT)),
        ("GZIP", gzip.compress(TEXT[:99]) + gzip.compress(TEXT[99:]) + b"\0\0\0"),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", zlib.compress(TEXT, wbits=-15)),
        ("gzip, gzip", gzip.compress(gzip.compress(TEXT))),
        ("identity", TEXT),
    ],
    ids=["gzip", "members", "zlib", "raw", "twice", "identity"],
)
async def test_compressed_bodies_are_decoded(site, fetch, encoding, data):
    url = site.page("/", lambda _: [data[:1], data[1:]], content_encoding=encoding)
    assert (await fetch(url, max_chars=None))["body"] == TEXT.decode()
    assert site.requests[0].headers["accept-encoding"] == "gzip, deflate"


@pytest.mark.parametrize(
    ("encoding", "data", "why"),
    [
        ("br", b"abc", "encoding br"),
        ("gzip", gzip.compress(TEXT)[:-20], "ends too early"),
        ("gzip", b"\x1f\x8bnot gzip at all", "damaged"),
    ],
    ids=["brotli", "short", "damaged"],
)
async def test_a_body_that_cannot_be_decoded_says_why(site, fetch, encoding, data, why):
    with pytest.raises(ToolError, match=why):
        await fetch(site.page("/", data, content_encoding=encoding))


async def test_memory_stays_near_the_cap_whatever_the_compression(site, fetch):
    packed = gzip.compress(gzip.compress(b"a" * 1_000_000) * 300)
    url = site.page("/", packed, content_encoding="gzip, gzip")
    await fetch(site.page("/imports", "warm"))
    tracemalloc.start()
    try:
        result = await fetch(url, max_response_bytes=100_000, max_chars=None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(result["body"]), result["truncated"]) == (100_000, True)
    assert peak < 2_000_000


async def test_an_endless_body_is_cut_with_a_note(site, fetch):
    url = site.page("/", lambda _: itertools.repeat(b"x" * 999))
    result = await fetch(url, max_response_bytes=2000)
    assert result["body"] == "x" * 2000 and "2,000 bytes" in result["note"]


async def test_a_body_of_exactly_the_cap_is_whole(site, fetch):
    assert not (await fetch(site.page("/", "x" * 2000), max_response_bytes=2000))["truncated"]


async def test_the_timeout_covers_a_dripping_body(site, fetch):
    def drip(_):
        while not site.closing.wait(0.02):
            yield b"."

    with pytest.raises(ToolError, match="timed out after 200 ms"):
        await fetch(site.page("/", drip), timeout_ms=200)


async def test_a_body_that_breaks_off_is_an_error(site, fetch):
    def half(_):
        yield b"half"
        raise ConnectionError

    with pytest.raises(ToolError, match="broke off"):
        await fetch(site.page("/", half))
