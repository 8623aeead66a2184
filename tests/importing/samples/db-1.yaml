admin_state_up: true
allowed_address_pairs:
- ip_address: 10.1.1.21
  mac_address: fa:16:3e:40:ab:60
binding_host_id: node-2
binding_profile: {}
binding_vif_details: {}
binding_vif_type: binding_failed
binding_vnic_type: normal
created_at: '2026-12-25T05:46:10Z'
data_plane_status: null
description: ''
device_id: ''
device_owner: compute:nova
device_profile: null
dns_assignment: []
dns_domain: null
dns_name: null
extra_dhcp_opts: []
fixed_ips:
- ip_address: 10.1.0.21
  subnet_id: 7e56a734-3492-4136-8511-83a699041287
hardware_offload_type: null
hints: ''
id: 05679781-7a96-45d1-b874-c91fc606de83
ip_allocation: null
mac_address: fa:16:3e:40:ab:60
name: db-1
network_id: 99a1eab6-895c-40c6-a962-5af2b45f794e
numa_affinity_policy: null
port_security_enabled: true
project_id: fake_project_id
propagate_uplink_status: null
pvlan_type: null
pvlan_community: null
resource_request: null
revision_number: 3
qos_network_policy_id: null
qos_policy_id: null
security_group_ids:
- b4a64506-c811-4653-abc6-a948b7cf3e49
status: DOWN
tags: []
trunk_details: null
trusted: null
updated_at: '2026-12-25T05:46:12Z'
