- name: Copy the package
  ansible.builtin.copy:
    src: "{{ portwright_package }}"
    dest: /var/cache/portwright.deb
    mode: "0644"

# This starts no agent. One that runs already is restarted if the package is newer.
- name: Install the package
  ansible.builtin.apt:
    deb: /var/cache/portwright.deb
