"""The installed feature, in the real agent, with real packets."""

from pathlib import Path

from portwright.testing import Endpoint, Sandbox, frames

HERE = Path(__file__).parent
WEB = Endpoint("fa:16:3e:00:00:01", "192.0.2.1")
RELAY = Endpoint("fa:16:3e:00:00:02", "192.0.2.2")


def test_apply_plan_and_delete_handle_a_permit(tmp_path):
    with Sandbox() as box:
        agent = box.start_agent(config='extensions = ["mail-permits"]')
        agent.apply(HERE / "state.yaml")
        web, relay = box.add_wires(["web", "relay"])
        agent.wait_for("web", "complete")
        agent.wait_for("relay", "complete")

        def reaches(target, port):
            box.settle()
            return box.delivered(web, frames.tcp(WEB, target, port)) == {relay}

        plan = agent.cli("plan", str(HERE / "permit.yaml")).stdout
        assert "+ mail permit newsletter" in plan
        assert "add 1 flow" in plan
        assert (reaches(RELAY, 25), reaches(RELAY, 80)) == (False, True)

        agent.cli("apply", "--wait", str(HERE / "permit.yaml"))
        assert (reaches(RELAY, 25), reaches(RELAY._replace(ip="192.0.2.3"), 25)) == (True, False)

        bad = tmp_path / "bad.yaml"
        bad.write_text("mail_permits:\n  - id: typo\n    port_id: wbe\n")
        refusal = agent.cli("apply", str(bad)).stderr
        assert "bad.yaml:3: mail permit 'typo', port_id: port 'wbe' does not exist" in refusal

        agent.cli("delete", "mail-permit", "newsletter")
        agent.wait()
        assert (reaches(RELAY, 25), reaches(RELAY, 80)) == (False, True)
