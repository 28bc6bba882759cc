"""What edgekit guarantees, tried through its commands and its public names."""

from tests.agents.conftest import home, new_phone, phone, write_campaign

__all__ = ["home", "new_phone", "phone", "write_campaign"]
