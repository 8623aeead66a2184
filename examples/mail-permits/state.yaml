networks:
  - {id: net}
ports:
  - {id: web, network_id: net, mac_address: "fa:16:3e:00:00:01", port_security_enabled: false}
  - {id: relay, network_id: net, mac_address: "fa:16:3e:00:00:02", port_security_enabled: false}
