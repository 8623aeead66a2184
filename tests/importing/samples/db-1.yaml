admin_state_up: true
allowed_address_pairs:
- ip_address: 10.1.1.21
  mac_address: fa:16:3e:b8:a6:80
binding_host_id: node-2
binding_profile: {}
binding_vif_details: {}
binding_vif_type: binding_failed
binding_vnic_type: normal
created_at: '2026-12-25T05:18:19Z'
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
  subnet_id: f916210b-147c-4a5c-86b7-81394aeb013d
hardware_offload_type: null
hints: ''
id: 3661e872-2913-4b9a-a598-c1057059e5af
ip_allocation: null
mac_address: fa:16:3e:b8:a6:80
name: db-1
network_id: fdc151b4-6609-424d-a39a-02f9f0baf3fc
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
- 3892ca98-b6e6-44b0-9e41-427bbb80371c
status: DOWN
tags: []
trunk_details: null
trusted: null
updated_at: '2026-12-25T05:18:20Z'
