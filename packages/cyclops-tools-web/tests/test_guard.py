"""No site runs here: the stub resolver answers every name, and the dialler only records."""

from ipaddress import IPv6Address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.tools.web import SsrfBlockedError, http_request_tool, web_fetch_tool

PUBLIC, OTHER_PUBLIC = "93.184.216.34", "93.184.216.35"
NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.255.0.9 168.63.129.16 169.254.169.254 172.16.0.1
    172.31.255.255 192.0.0.8 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255
    :: ::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 2001:db8::1 2001::1 64:ff9b:1::1
    ::ffff:127.0.0.1 ::ffff:100.64.0.1 ::7f00:1 64:ff9b::7f00:1 2002:7f00:1:: 2600::5efe:a00:1
""".split()  # noqa: SIM905


async def refusal(network, url, **options):
    with pytest.raises(SsrfBlockedError) as caught:
        await web_fetch_tool(**options).execute(url=url)
    assert network.dialled == []
    return str(caught.value)


async def dialled(network, url, **options):
    with pytest.raises(ToolError, match="recorded, not dialled"):
        await web_fetch_tool(**options).execute(url=url)
    return network.dialled


@pytest.mark.parametrize("address", NOT_PUBLIC)
async def test_an_address_that_is_not_public_is_refused_as_a_literal_and_behind_a_name(
    network, address
):
    network.names["site.test"] = [address]
    for host in ("site.test", f"[{address}]" if ":" in address else address):
        assert "not a public address" in await refusal(network, f"http://{host}/")


@pytest.mark.parametrize("host", ["2130706433", "0x7f.1", "0x7f000001", "127.1", "0177.0.0.1", "0"])
async def test_other_spellings_of_an_address_are_refused(network, host):
    assert "does not resolve" not in await refusal(network, f"http://{host}/")


@given(
    address=st.one_of(
        st.ip_addresses(network=block)
        for block in ("10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "100.64.0.0/10")
    ),
    wrap=st.sampled_from([("::ffff:0:0", 0), ("64:ff9b::", 0), ("::", 0), ("2002::", 80)]),
)
async def test_private_ipv4_inside_ipv6_is_refused(network, address, wrap):
    wrapped = IPv6Address(wrap[0]) + (int(address) << wrap[1])
    assert "not a public address" in await refusal(network, f"http://[{wrapped}]/")


@pytest.mark.parametrize("address", [PUBLIC, "172.32.0.1", "2606:2800::1", "64:ff9b::5db8:d822"])
async def test_the_checked_address_is_the_one_dialled(network, address):
    network.names["site.test"] = [address]
    assert await dialled(network, "https://site.test/") == [(address, 443)]


async def test_one_private_address_among_public_ones_refuses_the_host(network):
    network.names["site.test"] = [PUBLIC, "10.0.0.1"]
    assert "10.0.0.1" in await refusal(network, "http://site.test/")


async def test_ipv4_is_tried_before_a_second_ipv6_address(network):
    network.names["site.test"] = ["2606:2800::1", "2606:2800::2", PUBLIC]
    tried = [address for address, _ in await dialled(network, "http://site.test/")]
    assert tried == ["2606:2800::1", PUBLIC, "2606:2800::2"]


async def test_a_name_that_changes_its_answer_is_not_asked_twice(network):
    answers = iter([[PUBLIC, OTHER_PUBLIC], ["10.0.0.1"]])
    network.names["site.test"] = lambda: next(answers)
    assert await dialled(network, "http://site.test/") == [(PUBLIC, 80), (OTHER_PUBLIC, 80)]
    assert network.looked_up == ["site.test"]


async def test_a_vpn_range_is_refused_by_name_until_the_operator_opens_it(network):
    network.names |= {"site.test": ["198.18.0.7"], "inner.test": ["10.0.0.1"]}
    message = await refusal(network, "http://site.test/")
    assert "198.18.0.7" in message and "allow_private_hosts" in message
    opened = {"allow_private_hosts": [ip_network("198.18.0.0/15")]}
    await refusal(network, "http://inner.test/", **opened)
    assert await dialled(network, "http://site.test/", **opened) == [("198.18.0.7", 80)]


async def test_true_opens_every_range(network):
    assert await dialled(network, "http://[fc00::1]/", allow_private_hosts=True) == [
        ("fc00::1", 80)
    ]


async def test_the_model_cannot_open_a_range(network):
    with pytest.raises(ToolError, match="allow_private_hosts: Extra inputs"):
        await web_fetch_tool().execute(url="http://10.0.0.1/", allow_private_hosts=True)


async def test_proxy_variables_are_ignored(network, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, "http://proxy.test:3128")
    network.names["site.test"] = [PUBLIC]
    await refusal(network, "http://10.0.0.1/")
    assert await dialled(network, "http://site.test/") == [(PUBLIC, 80)]


async def test_a_named_proxy_does_not_lift_the_check(network):
    await refusal(network, "http://10.0.0.1/", proxy="http://proxy.test:3128")


async def test_http_request_has_the_same_guard(network):
    network.names["api.test"] = ["10.0.0.1"]
    with pytest.raises(SsrfBlockedError, match=r"10\.0\.0\.1"):
        await http_request_tool(allowed_hosts=["api.test"]).execute(url="http://api.test/")
    assert network.dialled == []


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("file:///notes.txt", "starts with https://"),
        ("site.test/page", "starts with https://"),
        ("http://user:word@site.test/", "user name or password"),
        ("http://site.test:99999/", "not valid"),
        ("http://site.test/a\r\nx: y", "not valid"),
        ("http://xn--/", "not valid|does not resolve"),
        ("http://unknown.test/", "does not resolve"),
    ],
)
async def test_a_bad_url_is_refused_with_the_reason(network, url, why):
    with pytest.raises(SsrfBlockedError, match=why):
        await web_fetch_tool().execute(url=url)
    assert network.dialled == []


@pytest.mark.parametrize(
    ("entry", "url"),
    [
        ("site.test", "http://sub.site.test/"),
        ("site.test", "http://site.test.other.test/"),
        ("site.test:8443", "https://site.test/"),
        ("https://site.test", "http://site.test/"),
    ],
)
async def test_a_host_off_the_list_is_not_even_looked_up(network, entry, url):
    assert "allowed_hosts" in await refusal(network, url, allowed_hosts=[entry])
    assert network.looked_up == []


@pytest.mark.parametrize(
    ("entry", "url"),
    [
        (" Site.TEST ", "http://SITE.test/"),
        ("site.test.", "https://site.test:8443/"),
        ("https://site.test/", "https://site.test:443/a"),
        ("bücher.test", "http://xn--bcher-kva.test/"),
    ],
)
async def test_hosts_match_as_people_type_them(network, entry, url):
    network.names |= {"site.test": [PUBLIC], "xn--bcher-kva.test": [PUBLIC]}
    assert len(await dialled(network, url, allowed_hosts=[entry])) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_hosts": []},
        {"allowed_hosts": "site.test"},
        {"allowed_hosts": ["*.site.test"]},
        {"allowed_hosts": ["site.test/api"]},
        {"allow_private_hosts": "false"},
        {"allow_private_hosts": ["intranet"]},
        {"extract": "html"},
        {"max_response_bytes": 0},
        {"max_chars": 1.5},
        {"proxy": "proxy.test"},
        {"user_agent": "a\nb"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ToolDefinitionError, match=next(iter(options))):
        web_fetch_tool(**options)
