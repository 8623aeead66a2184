portwright_arguments: >-
  {{ portwright_config_files | map('regex_replace', '^', '--config-file=') | list
     + portwright_config_dirs | map('regex_replace', '^', '--config-dir=') | list }}
portwright_hold: /etc/systemd/system/{{ portwright_stock_service }}.service.d/portwright.conf
