"""Uploads and downloads on the TCP port."""

from http.client import HTTPConnection

import pytest

from bus.core import tokens
from tests.adapters.web.serving import Site
from tests.rig import PATIENCE


@pytest.fixture
def site(rig, monkeypatch):
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    rig.configure("[bots.alice]\n[bots.bob]\n[bots.eve]\n[limits]\nmax_file_bytes = 100")
    with Site(rig) as site:
        yield site


def test_a_page_is_only_a_download_and_only_for_the_messages_readers(rig, site):
    alice, bob, eve = (
        site.client(rig.person(tokens.issue_token, bot).token) for bot in ("alice", "bob", "eve")
    )
    page = b"<script>alert(1)</script>"
    file = alice.post("/api/v1/upload", params={"name": '../"\r\né.html'}, content=page).json()
    assert (file["name"], file["media_type"]) == ('"__é.html', "text/html")
    draft = {"to": "bob", "body": "Look"}
    assert (
        alice.post("/api/v1/send", json=draft | {"files": [str(rig.home.config)]}).status_code
        == 404
    )
    assert alice.post("/api/v1/send", json=draft | {"files": [file["id"]]}).json()["files"] == [
        file
    ]

    path = f"/api/v1/download/{file['id']}"
    got = bob.get(path)
    assert (got.content, got.headers["content-type"]) == (page, "application/octet-stream")
    assert got.headers["content-disposition"] == "attachment; filename*=UTF-8''%22__%C3%A9.html"
    assert "sandbox" in got.headers["content-security-policy"]
    assert [one.get(path).status_code for one in (eve, site.client())] == [404, 401]


def test_a_large_upload_is_refused_unread_or_as_soon_as_it_shows(site):
    refusal = site.client(site.token).post("/api/v1/upload?name=a", content=iter([b"x" * 60] * 2))
    assert "limits.max_file_bytes" in refusal.json()["message"]
    connection = HTTPConnection(site.url.removeprefix("http://"), timeout=PATIENCE)
    headers = {"Authorization": f"Bearer {site.token}", "Content-Length": str(2**40)}
    connection.request("POST", "/api/v1/upload?name=a", headers=headers)
    assert b"limits.max_file_bytes" in connection.getresponse().read()
    connection.close()
