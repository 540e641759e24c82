import platform

import pytest

from adapters.plannotator import release, service
from bus.board import questions
from tests.adapters.plannotator.reviewing import SETTINGS, ask, key_of, settled
from tests.fakes.plannotator import LAUNCHER, install


def files(rig):
    return [file.name for file in release.folder(rig.home).iterdir() if file.is_file()]


def test_the_pinned_release_is_fetched_on_first_use_and_again_if_damaged(rig, site, releases):
    client, first = site.client(site.token), ask(rig)
    assert not releases.asked
    key_of(client, first)
    key_of(client, ask(rig, "Another"))
    assert releases.asked == [f"/v0.27.1/plannotator-{release.target()}"]

    release.cached(rig.home).write_bytes(LAUNCHER[:20])
    key_of(client, ask(rig, "A third"))
    assert len(releases.asked) == 2
    assert files(rig) == [release.cached(rig.home).name]


@pytest.mark.parametrize("fault", ["SHA-256", "404", "larger than any release"])
def test_a_bad_download_is_neither_run_nor_kept(fault, rig, site, releases):
    client, review, ran = site.client(site.token), ask(rig), rig.folder / "ran"
    releases.content = f"#!/bin/sh\ntouch {ran}\n".encode()
    releases.status = 404 if fault == "404" else 200
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(release, "MAX_DOWNLOAD_BYTES", 10 if "larger" in fault else 1000)
        assert fault in settled(client, review).text
    assert not site.health[0]
    assert fault in site.health[1]
    assert not ran.exists()
    assert not files(rig)
    assert rig.person(questions.decision, review.id).status == "pending"

    releases.content, releases.status = LAUNCHER, 200
    key_of(client, review, "again=1")
    assert site.health[0]


@pytest.mark.parametrize("way", ["setting", "variable"])
def test_a_named_binary_needs_no_download(way, rig, site, releases, monkeypatch):
    own = install(rig.folder / "my plannotator")
    rig.configure(f'{SETTINGS}binary = "{"../my plannotator" if way == "setting" else "none"}"')
    if way == "variable":
        monkeypatch.setenv("PLANNOTATOR_BIN", str(own))
    key_of(site.client(site.token), ask(rig))
    assert not releases.asked


def test_the_doctor_names_a_missing_binary(rig):
    [check] = service.diagnose(rig.configure(f'{SETTINGS}binary = "/no/such"').store)
    assert not check.ok
    assert "plannotator.binary names /no/such" in check.detail


@pytest.mark.parametrize(
    ("system", "machine", "expected"),
    [
        ("Linux", "x86_64", "0.27.1 is fetched"),
        ("Linux", "aarch64", "0.27.1 is fetched"),
        ("Darwin", "arm64", "0.27.1 is fetched"),
        ("Linux", "riscv64", "no release for linux-riscv64"),
    ],
)
def test_each_machine_has_its_release_or_is_told(system, machine, expected, rig, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert expected in service.diagnose(rig.configure(SETTINGS).store)[0].detail
