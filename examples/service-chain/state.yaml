networks:
  - id: app
security_groups:
  - id: web
    security_group_rules:
      - {direction: egress, protocol: tcp, port_range_min: 80, port_range_max: 81}
      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}
ports:
  - id: client
    network_id: app
    mac_address: fa:16:3e:00:00:01
    fixed_ips: [{ip_address: 192.0.2.1}]
    security_groups: [web]
  - id: server
    network_id: app
    mac_address: fa:16:3e:00:00:02
    fixed_ips: [{ip_address: 192.0.2.2}]
    security_groups: [web]
  - id: inspector
    network_id: app
    mac_address: fa:16:3e:00:00:03
    port_security_enabled: false  # It passes on packets from others' addresses.
