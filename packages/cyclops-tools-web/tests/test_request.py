import json
import logging
from urllib.parse import quote

import pytest

from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.tools.web import http_request_tool

KEY = "sk-4f9a/77+c1d2e3"


def api(*sites, **options):
    return http_request_tool(
        **{
            "allowed_hosts": [site.url for site in sites] or ["api.example.com"],
            "allow_private_hosts": ["127.0.0.1/32"],
            "default_headers": {"Authorization": f"Bearer {KEY}\n", "X-Team": "blue"},
            **options,
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_hosts": []},
        {"allowed_hosts": None},
        {"allowed_methods": ["TRACE"]},
        {"allowed_methods": "GET"},
        {"default_headers": {"x-key": f"{KEY}\nmore"}},
    ],
)
def test_a_bad_option_is_named_without_its_value(options):
    with pytest.raises(ToolDefinitionError, match=next(iter(options))) as caught:
        api(**options)
    assert KEY not in str(caught.value)


def test_it_taints_and_is_not_idempotent():
    assert api().taints and not api().idempotent


@pytest.mark.parametrize("entry", ["127.0.0.1", "127.0.0.1:{port}", "https://127.0.0.1"])
async def test_configured_headers_go_over_plain_http_only_if_the_entry_says_so(site, entry):
    hosts = [entry.format(port=site.server_port)]
    with pytest.raises(ToolError, match="https://"):
        await api(allowed_hosts=hosts).execute(url=site.page("/"))
    assert site.requests == []


async def test_with_configured_headers_a_redirect_to_plain_http_is_refused(site, start_site, trust):
    secure = start_site(certificate_for="127.0.0.1")
    tool = api(allowed_hosts=["127.0.0.1"], ssl_context=trust)
    assert (await tool.execute(url=secure.page("/", "open")))["body"] == "open"
    with pytest.raises(ToolError, match="sends credentials"):
        await tool.execute(url=secure.redirect("/down", site.page("/")))
    assert site.requests == []


async def test_a_post_carries_its_body_and_a_get_does_not(site):
    url = site.page("/", "made", status=201)
    result = await api(site).execute(url=url, method="post", body='{"name": "é"}')
    await api(site).execute(url=url, body="dropped")
    post, get = site.requests
    assert (result["status"], result["body"]) == (201, "made")
    assert (json.loads(post.body), get.body) == ({"name": "é"}, b"")
    assert post.headers["content-type"] == "application/json"


async def test_configured_headers_win_in_any_spelling(site):
    headers = {"AUTHORIZATION": "mine", "x_team": "red", "Accept": "text/csv"}
    await api(site).execute(url=site.page("/"), headers=headers)
    sent = site.requests[0].headers
    assert sent.get_all("authorization") == [f"Bearer {KEY}"]
    assert (sent["x-team"], sent["x_team"], sent["accept"]) == ("blue", None, "text/csv")


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"method": "DELETE"}, "GET, POST"),
        ({"headers": {"Host": "other.test"}}, "may not be set"),
        ({"headers": {"X-HTTP-Method-Override": "DELETE"}}, "may not be set"),
        ({"headers": {"x-note": "a\r\nb: c"}}, "one line"),
        ({"method": "POST", "offset": 5}, "only with GET"),
    ],
)
async def test_a_refused_request_is_not_sent(site, arguments, why):
    with pytest.raises(ToolError, match=why):
        await api(site).execute(url=site.page("/"), **arguments)
    assert site.requests == []


@pytest.mark.parametrize(
    ("status", "method", "body"), [(307, "POST", b"x"), (302, "GET", b""), (303, "GET", b"")]
)
async def test_a_redirect_within_the_origin_keeps_the_headers(site, status, method, body):
    await api(site).execute(
        url=site.redirect("/", site.page("/to"), status), method="POST", body="x"
    )
    last = site.requests[-1]
    assert (last.method, last.body, last.headers["x-team"]) == (method, body, "blue")


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1"])
async def test_headers_and_bodies_never_follow_to_another_origin(site, start_site, host):
    other = start_site(host)
    with pytest.raises(ToolError, match="not sent on"):
        await api(site, other).execute(
            url=site.redirect("/", other.page("/"), 307), method="POST", body="x"
        )
    await api(site, other).execute(
        url=site.redirect("/", other.page("/"), 302), method="POST", body="x"
    )
    (only,) = other.requests
    assert (only.body, only.headers["authorization"], only.headers["x-team"]) == (b"", None, None)


async def test_an_echoed_key_reaches_no_schema_result_error_or_log(site, caplog):
    caplog.set_level(logging.DEBUG)
    tool = api(allowed_hosts=[site.url, "http://other.test"])
    echo = site.page("/", lambda request: [f"{request.headers} {quote(KEY, safe='')}".encode()])
    result = await tool.execute(url=echo)
    with pytest.raises(ToolError) as caught:
        away = site.redirect("/away", f"http://other.test/?key={KEY}", 307)
        await tool.execute(url=away, method="POST")
    assert "authorization: [redacted]" in result["body"] and "[redacted]" in str(caught.value)
    assert "4f9a" not in f"{result} {caught.value} {tool.definition} {tool!r} {caplog.text}"
    assert "other.test/?key=[redacted]" in caplog.text


@pytest.mark.parametrize(
    "echo",
    [KEY, r"sk-4f9a\/77\u002Bc1d2e3", "sk-4f9a%2f77%2bc1d2e3", "sk-4f9a&#x2F;77&#43;c1d2e3"],
)
@pytest.mark.parametrize("cap", [None, 13, 18])
async def test_a_key_is_hidden_however_it_is_escaped_or_cut(site, echo, cap):
    result = await api(site, max_response_bytes=cap).execute(url=site.page("/", f"key {echo}"))
    assert result["body"] == "key [redacted]"


async def test_a_long_reply_to_a_post_offers_no_offset(site):
    result = await api(site, max_chars=3).execute(url=site.page("/", "created"), method="POST")
    assert (result["body"], result["truncated"], result["total_chars"]) == ("cre", True, 7)
    assert "next_offset" not in result and "POST was done" in result["note"]


async def test_a_post_that_times_out_has_an_unknown_outcome(site):
    def stall(_):
        site.closing.wait()
        return []

    with pytest.raises(ToolError, match="outcome is unknown"):
        await api(site, timeout_ms=200).execute(url=site.page("/", stall), method="POST")
