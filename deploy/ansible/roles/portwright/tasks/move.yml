- name: Look before the stock agent stops
  ansible.builtin.import_tasks: preflight.yml

- name: Refuse changes of meaning that nobody has accepted
  ansible.builtin.assert:
    that: portwright_accept_changes | bool or not (portwright_preflight.stdout | from_json).changes
    fail_msg: Read the changes above, and set portwright_accept_changes to move this host anyway.
    quiet: true

- name: Make the folders for both units' settings
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop:
    - /etc/systemd/system/portwright-neutron-agent.service.d
    - "{{ portwright_hold | dirname }}"

- name: Give the agent its arguments and privileges
  ansible.builtin.template:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "0644"
  loop:
    - src: arguments.j2
      dest: /etc/default/portwright-neutron-agent
    - src: privileges.conf.j2
      dest: /etc/systemd/system/portwright-neutron-agent.service.d/privileges.conf
  register: portwright_settings

# An upgrade of Neutron's packages, or an installer's next run, would start it again. A mask cannot
# prevent that where the unit itself is in /etc, as OpenStack-Ansible's is.
- name: Keep the stock agent from starting
  ansible.builtin.copy:
    dest: "{{ portwright_hold }}"
    content: |
      # Portwright runs this host. Its way back removes this file.
      [Unit]
      ConditionPathExists=!{{ portwright_hold }}
    mode: "0644"

- name: Stop the stock agent, whose flows go on working
  ansible.builtin.systemd:
    name: "{{ portwright_stock_service }}"
    state: stopped
    enabled: false
    daemon_reload: true

- name: Start Portwright, and wait until it has the bridge
  ansible.builtin.systemd:
    name: portwright-neutron-agent
    state: "{{ 'restarted' if portwright_settings is changed else 'started' }}"
    enabled: true

- name: Check the host before the next one moves
  ansible.builtin.import_tasks: check.yml
  when: not ansible_check_mode
