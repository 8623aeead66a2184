# Moves hosts to Portwright, or back, one at a time. See docs/deploying.md.
- name: Portwright
  hosts: "{{ portwright_hosts | default('compute') }}"
  become: true
  gather_facts: false
  # A preflight changes no flow, so it looks at every host, whatever it finds on one.
  serial: "{{ '100%' if portwright_step | default('preflight') == 'preflight' else portwright_serial | default(1) }}"
  max_fail_percentage: "{{ 100 if portwright_step | default('preflight') == 'preflight' else 0 }}"
  roles:
    - portwright
