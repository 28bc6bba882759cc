from tests.agents.conftest import adb_server, home, new_phone, phone, write_campaign

__all__ = ["adb_server", "home", "new_phone", "phone", "write_campaign"]
