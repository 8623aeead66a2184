# preflight, move, check or back.
portwright_step: preflight
# The package from `make deb`, on the machine that runs Ansible. Leave it empty if the hosts have it.
portwright_package: ""

portwright_stock_service: neutron-openvswitch-agent
portwright_config_files:
  - /etc/neutron/neutron.conf
  - /etc/neutron/plugins/ml2/openvswitch_agent.ini
portwright_config_dirs: []
portwright_bridge: br-int

# Move a host although preflight says that a rule or a device would mean something else.
portwright_accept_changes: false
# Without iptables_hybrid and without a vif_edge, the agent needs no capability.
portwright_net_admin: true
# Open vSwitch's group, where the switch does not run as root.
portwright_ovs_group: ""
# How many seconds a host's rules may take to load.
portwright_timeout: 600
