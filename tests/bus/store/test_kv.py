"""The typed key-value store."""

import json
from typing import NamedTuple

from bus.base.states import Role
from bus.store import kv
from bus.store.models import MEMO


class Spot(NamedTuple):
    role: Role | None
    label: str = ""


class Route(NamedTuple):
    name: str
    spots: tuple[Spot, ...]


ROUTES = kv.Bucket("routes", Route)
ROUTE = Route("a\0\ud800é", (Spot(Role.DONE, "end"), Spot(None)))


def test_a_value_comes_back_with_its_types(rig):
    rig.system(ROUTES.put, 7, ROUTE)
    found = rig.system(ROUTES.get, "7")
    assert found == ROUTE
    assert found.spots[0].role is Role.DONE


def test_a_deleted_value_gives_the_default(rig):
    rig.system(ROUTES.put, 7, ROUTE)
    rig.system(ROUTES.delete, 7)
    assert rig.system(ROUTES.get, 7) is None
    assert rig.system(ROUTES.get, 7, ROUTE) is ROUTE


def test_fields_are_stored_by_name_at_every_depth(rig):
    rig.system(ROUTES.put, "k", Route("r", (Spot(Role.DONE),)))
    (row,) = rig.system(lambda tx: tx.all(MEMO.select().where(MEMO.c.topic == "routes")))
    assert json.loads(row.value) == {"name": "r", "spots": [{"role": "done", "label": ""}]}


def test_a_new_field_needs_only_a_default():
    assert kv.from_json(Spot, '{"role": "done"}') == Spot(Role.DONE, "")


def test_only_a_bucket_with_a_lifetime_expires(rig, monkeypatch):
    monkeypatch.setattr(kv, "_lifetimes", {})
    brief = kv.Bucket("brief", int, lifetime=lambda settings: 100)
    rig.system(brief.put, "k", 1)
    rig.system(ROUTES.put, "k", ROUTE)
    written = rig.system(brief.written_at, "k")
    rig.system(kv.expire, written + 99)
    assert rig.system(brief.all) == {"k": 1}
    rig.system(kv.expire, written + 101)
    assert (rig.system(brief.all), rig.system(ROUTES.all)) == ({}, {"k": ROUTE})


def test_clean_expires_values_whose_modules_it_has_no_other_use_for(rig):
    rig.configure('[maintenance]\nkeep_finished = "1s"\n')
    topics = ("context", "context marks", "strangers", "brakes", "loops", "schedule")
    for topic in topics:
        rig.system(lambda tx, topic=topic: tx.append(MEMO, topic=topic, key="old", at=0, value="0"))
    rig.run("clean")
    left = rig.system(lambda tx: tx.all(MEMO.select().where(MEMO.c.key == "old")))
    assert [row.topic for row in left] == ["schedule"]
