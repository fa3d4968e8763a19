from tests.loopback import server as server
