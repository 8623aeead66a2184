"""The installed extension, in the real agent, with real packets."""

from pathlib import Path

from portwright.testing import Endpoint, Sandbox, frames

HERE = Path(__file__).parent
CLIENT = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
SERVER = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")
RELAYED = CLIENT._replace(mac="fa:16:3e:00:00:03")


def test_traffic_passes_the_inspector_and_both_firewalls():
    with Sandbox() as box:
        agent = box.start_agent(config=(HERE / "agent.toml").read_text())
        agent.apply(HERE / "state.yaml")
        names = ["client", "server", "inspector"]
        client, server, inspector = box.add_wires(names)
        for name in names:
            agent.wait_for(name, "complete")
        box.settle()

        # The request goes by way of the inspector, and the reply straight back.
        assert box.delivered(client, frames.tcp(CLIENT, SERVER, 80, 5000)) == {inspector}
        assert box.delivered(inspector, frames.tcp(RELAYED, SERVER, 80, 5000)) == {server}
        reply = frames.tcp(SERVER, CLIENT, 5000, 80, flags="SA", ack=1)
        assert box.delivered(server, reply) == {client}

        # The client may not send to port 22, and the server does not take port 81.
        assert box.delivered(client, frames.tcp(CLIENT, SERVER, 22)) == set()
        assert box.delivered(inspector, frames.tcp(RELAYED, SERVER, 81)) == set()
