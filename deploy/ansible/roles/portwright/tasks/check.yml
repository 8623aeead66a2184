- name: Wait until the agent is in step with Neutron, and has loaded every rule
  ansible.builtin.command: portwright status --json
  register: portwright_status
  until:
    - portwright_status.rc == 0
    - (portwright_status.stdout | from_json).switch.connected
    - (portwright_status.stdout | from_json).source.connected
    - (portwright_status.stdout | from_json).source.last_sync is not none
    - (portwright_status.stdout | from_json).queue.pending == 0
    - "'provider' not in (portwright_status.stdout | from_json).ports | map(attribute='phase')"
  retries: "{{ portwright_timeout | int // 2 }}"
  delay: 2
  changed_when: false
  check_mode: false

- name: See that no port is closed by an error
  ansible.builtin.assert:
    that: portwright_closed | length == 0
    fail_msg: "Ports in error: {{ portwright_closed | items2dict(key_name='id', value_name='error') }}"
    quiet: true
  vars:
    portwright_closed: >-
      {{ (portwright_status.stdout | from_json).ports | selectattr('phase', '==', 'error') | list }}

# A tenant's change at that moment gives "still loading", so it gets a few tries.
- name: See that the switch equals the state
  ansible.builtin.command: portwright verify
  register: portwright_verify
  until: portwright_verify.rc == 0
  retries: 5
  delay: 2
  changed_when: false
  check_mode: false
