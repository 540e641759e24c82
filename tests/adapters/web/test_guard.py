import stat

import pytest

from adapters.web.token import operator_token, ticket
from bus.board import cards, listing
from bus.core import tokens
from bus.errors import ConfigError
from tests.adapters.web.serving import sign_in

EVERYWHERE = [
    ("GET", "/"),
    ("GET", "/status"),
    ("GET", "/live"),
    ("GET", "/plannotator/1"),
    ("POST", "/pass"),
    ("POST", "/sign-in"),
    ("POST", "/persona"),
    ("POST", "/api/v1/board"),
    ("POST", "/api/v1/stop"),
    ("GET", "/api/v1/openapi.json"),
    ("POST", "/mcp"),
]


@pytest.fixture
def signed_in(site):
    client = site.client()
    sign_in(client, site.link)
    return client


def added(rig):
    return [card.title for card in rig.person(listing.board).columns[0].tasks]


def test_nothing_is_served_without_a_token(site):
    for client in site.client(), site.client("wrong"):
        for method, path in EVERYWHERE:
            assert client.request(method, path).status_code == 401, path
    assert "bus open" in site.client().get("/").text


def test_sign_in_takes_only_a_ticket(site):
    for wrong in "wröng", "x" * 10**5, site.token:
        assert site.client().post("/sign-in", content=wrong).status_code == 401


def test_a_token_in_the_query_is_ignored(site):
    assert site.client().get(f"/?token={site.token}").status_code == 401
    assert site.client().post(f"/api/v1/board?token={site.token}").status_code == 401


def test_a_browser_with_no_sign_in_gets_only_a_shell(rig, site):
    rig.person(cards.add, "Secret plans")
    browser = site.client(Accept="text/html")
    pages = {browser.get(path).text for path in ("/", "/?card=t1", "/status")}
    assert len(pages) == 1
    assert "Secret" not in pages.pop()
    assert browser.get("/live").status_code == 401
    assert browser.get("/static/%2e%2e/status").status_code == 404


def test_the_link_trades_its_ticket_for_a_session(site):
    client = site.client()
    answer = sign_in(client, site.link)
    assert "HttpOnly" in answer.headers["set-cookie"]
    assert site.token not in answer.headers["set-cookie"]
    assert client.get("/").status_code == 200


def test_the_token_file_is_private(rig):
    operator_token(rig.configure().home)
    assert stat.S_IMODE((rig.home.path / "web.token").stat().st_mode) == 0o600


def test_a_ticket_only_signs_in_and_not_for_long(site):
    assert site.client().post("/sign-in", content=ticket(site.token)).status_code == 200
    old = ticket(site.token, periods_ago=2)
    assert site.client().post("/sign-in", content=old).status_code == 401
    assert site.client(ticket(site.token)).post("/api/v1/board").status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "other.example", "X-Forwarded-Host": "localhost"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example@localhost"},
        {"Host": "[localhost"},
    ],
)
def test_another_origin_or_a_forged_host_is_refused(rig, site, signed_in, headers):
    for client in signed_in, site.client(site.token):
        assert client.get("/", headers=headers).status_code == 403
        assert client.post("/api/v1/add", json={"title": "No"}, headers=headers).status_code == 403
    assert added(rig) == []


def test_a_link_from_another_site_may_be_followed(signed_in):
    followed = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert signed_in.get("/", headers=followed).status_code == 200


def test_a_bots_token_opens_no_page(rig, site):
    token = rig.person(tokens.issue_token, "ada").token
    for path in "/", "/status", "/live", "/plannotator/1":
        assert site.client(token).get(path).status_code == 403
    assert site.client(token).post("/pass").status_code == 403
    assert site.client().post("/sign-in", content=token).status_code == 401


def test_an_emptied_token_file_lets_nobody_in(rig):
    (rig.configure().home.path / "web.token").write_text("\n")
    with pytest.raises(ConfigError, match="too short"):
        operator_token(rig.home)


@pytest.mark.parametrize("prefix", ["", "/bus"])
@pytest.mark.parametrize("host", [{"Host": "box.example"}, {"X-Forwarded-Proto": "https"}])
def test_it_works_behind_a_proxy_whatever_that_rewrites(rig, site, prefix, host):
    rig.configure('web.public_url = "https://box.example/bus"')
    client = site.client(**host, Origin="https://box.example", Authorization="Basic cHJveHk=")
    cookie = sign_in(client, site.link, prefix).headers["set-cookie"]
    assert "Secure" in cookie
    client.headers["Cookie"] = cookie.partition(";")[0]
    assert client.post(f"{prefix}/api/v1/add", json={"title": "Yes"}).status_code == 200
    assert client.get(f"{prefix}/static/main.js").status_code == 200
    page = client.get(f"{prefix}/?card=t1").text
    assert "Yes" in page
    assert '="/' not in page


def test_a_proxys_path_without_its_slash_is_redirected(rig, site):
    rig.configure('web.public_url = "https://box.example/bus"')
    answer = site.client(site.token).get("/bus?card=t1")
    assert answer.headers["location"] == "/bus/?card=t1"


def test_odd_addresses_still_give_a_page(rig, site, signed_in):
    rig.person(cards.add, "One")
    for query in (
        "card=t9",
        "card=%00",
        "board=none",
        "page.todo=-1",
        "page.todo=99",
        "q=%00&bot=%25",
    ):
        assert signed_in.get(f"/?{query}").status_code == 200, query
    assert "There is no task" in signed_in.get("/?card=t9").text


def test_pages_have_a_strict_content_security_policy(rig, signed_in):
    rig.person(cards.add, "One")
    policy = signed_in.get("/?card=t1&run=x").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
