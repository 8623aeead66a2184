# Releasing a host that the stock agent runs would fail, so a second run passes over it.
- name: See whether the stock agent runs
  ansible.builtin.systemd:
    name: "{{ portwright_stock_service }}"
  register: portwright_stock

- name: Take the host from Portwright
  when: portwright_stock.status.ActiveState != 'active'
  block:
    - name: Stop Portwright, whose flows go on working
      ansible.builtin.systemd:
        name: portwright-neutron-agent
        state: stopped
        enabled: false

    - name: Release the host
      ansible.builtin.command:
        argv: "{{ ['portwright', 'release'] + portwright_arguments }}"
      changed_when: true

  rescue:
    - name: Start Portwright again, so that the host is not left without an agent
      ansible.builtin.systemd:
        name: portwright-neutron-agent
        state: started
        enabled: true

    - name: Say why the host stays
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.stderr | default(ansible_failed_result.msg) }}"

- name: Let the stock agent start
  ansible.builtin.file:
    path: "{{ portwright_hold }}"
    state: absent

- name: Start the stock agent
  ansible.builtin.systemd:
    name: "{{ portwright_stock_service }}"
    state: started
    enabled: true
    daemon_reload: true

# `release` closes the bridge with a flow whose cookie spells "released". The stock agent removes
# that flow at its second pass over the ports, when its filters are in. On a quiet host it makes no
# second pass, so each try changes a key of the bridge's own interface to give it a reason.
- name: Wait until the ports are open before the next host goes back
  ansible.builtin.shell: |
    set -e
    ovs-vsctl set Interface {{ portwright_bridge | quote }} external_ids:portwright-released=1
    ovs-vsctl remove Interface {{ portwright_bridge | quote }} external_ids portwright-released
    ovs-ofctl -O OpenFlow13 dump-flows {{ portwright_bridge | quote }} cookie=0x72656c6561736564/-1
  register: portwright_gate
  until: portwright_gate.rc == 0 and 'cookie=' not in portwright_gate.stdout
  retries: "{{ portwright_timeout | int // 2 }}"
  delay: 2
  changed_when: false
