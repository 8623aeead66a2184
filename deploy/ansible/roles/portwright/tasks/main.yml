- name: Know the step
  ansible.builtin.assert:
    that: portwright_step in ['preflight', 'move', 'check', 'back']
    fail_msg: portwright_step must be preflight, move, check or back
    quiet: true

- name: Take the step
  ansible.builtin.include_tasks: "{{ portwright_step }}.yml"
