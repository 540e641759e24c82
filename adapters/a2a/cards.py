"""A bot's agent card."""

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)

from adapters.a2a.metadata import EXTENSION
from adapters.a2a.parts import JSON, TEXT
from bus import __version__

VERSIONS = ("1.0", "0.3")
BINDINGS = ("JSONRPC", "HTTP+JSON")
MODES = (TEXT, JSON, "*/*")  # a file may be of any type


def card(bot: str, description: str, url: str) -> AgentCard:
    description = description.strip() or f"The bot {bot}."
    bearer = HTTPAuthSecurityScheme(scheme="Bearer", description="A token from `bus token issue`.")
    about = "Reads a hop count and an answer's schema from a message's metadata."
    between_buses = AgentExtension(uri=EXTENSION, description=about)
    return AgentCard(
        name=bot,
        description=description,
        version=__version__,
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
            for version in VERSIONS
            for binding in BINDINGS
        ],
        capabilities=AgentCapabilities(
            streaming=True,
            push_notifications=False,
            extended_agent_card=False,
            extensions=[between_buses],
        ),
        security_schemes={"bearer": SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[SecurityRequirement(schemes={"bearer": StringList()})],
        default_input_modes=MODES,
        default_output_modes=MODES,
        skills=[AgentSkill(id=bot, name=bot, description=description, tags=[bot])],
    )
