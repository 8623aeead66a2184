- name: Install Portwright
  ansible.builtin.import_tasks: install.yml
  when: portwright_package | length > 0

- name: Run preflight
  ansible.builtin.command:
    argv: "{{ ['portwright', 'preflight', '--json'] + portwright_arguments }}"
  register: portwright_preflight
  changed_when: false
  check_mode: false

- name: Show what would change its meaning
  ansible.builtin.debug:
    msg: "{{ portwright_preflight.stdout | from_json }}"
