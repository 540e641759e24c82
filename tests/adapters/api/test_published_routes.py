"""Generated clients take their names from the OpenAPI document, so released ones must stay."""

import pytest

from adapters.api.routes import Api

RELEASED = {
    "asking": "await_decision decide decision decisions question review",
    "board": "board boards",
    "cards": "add move note remove rename show",
    "columns": "add_column columns delete_column move_column rename_column",
    "composing": "respond start_work",
    "context": "context news",
    "crossbot": "crossbot_send plugin_setup plugin_turn",
    "deliveries": "deliveries replay",
    "events": "events",
    "interactive": "session_event",
    "leases": "claim fail renew",
    "logs": "logs",
    "maintenance": "clean",
    "messages": "history inbox peers reply send send_many",
    "outlook": "own_board own_card own_message own_status",
    "sessions": "hold_session",
    "staging": "advance edit propose reopen split verdict",
    "status": "status",
    "steering": "cancel pause resume retry retry_failures",
    "threads": "thread",
    "tokens": "issue_token revoke_token tokens",
    "waiting": "wait",
}
SCHEMAS = """
    Alert BoardView BotStatus Card Check Chunk Claim Cleaned Column ColumnGlimpse ColumnView
    Decision Delivery Dispatcher Draft Event Feed Glimpse Hold Holdup Kind Load Log Message News
    Outcome OwnBoard OwnStatus Peer PluginNews PluginSetup Problem Progress Project Report Role
    Run Session Shown Stage State Status Stuck TaskView Token Work
"""


@pytest.fixture(scope="module")
def document():
    return Api(store=None).openapi()


def test_released_schemas_keep_their_names(document):
    assert set(SCHEMAS.split()) <= set(document["components"]["schemas"])


def test_released_operations_keep_their_route_id_and_tag(document):
    for tag, names in RELEASED.items():
        for name in names.split():
            operation = document["paths"][f"/api/v1/{name}"]["post"]
            assert (operation["operationId"], operation["tags"]) == (name, [tag])
