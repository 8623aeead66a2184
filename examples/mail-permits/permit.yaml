mail_permits:
  - {id: newsletter, port_id: web, relays: [192.0.2.2]}
