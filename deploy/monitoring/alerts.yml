# Prometheus alert rules. They expect the agents to be scraped as job "portwright".
# docs/deploying.md says what to do about each.
groups:
  - name: portwright
    rules:
      - alert: PortwrightDown
        expr: up{job="portwright"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer, so no port or rule changes there."

      - alert: PortwrightSwitchDisconnected
        expr: portwright_switch_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not control its bridge."

      - alert: PortwrightNeutronDisconnected
        expr: portwright_source_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is cut off from Neutron, so a revoked rule stays open there."

      - alert: PortwrightSyncStale
        expr: time() - portwright_source_last_sync_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not been in step with Neutron for 15 minutes."

      - alert: PortwrightReportsUnsent
        expr: portwright_source_unsent_reports > 0
        for: 4m
        labels: {severity: warning}
        annotations:
          summary: "Neutron is not getting port reports from {{ $labels.instance }}, so boots will time out."

      - alert: PortwrightPortsInError
        expr: portwright_ports{phase="error"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Ports on {{ $labels.instance }} are closed by an error."

      - alert: PortwrightConnectionLimit
        expr: portwright_ports_at_connection_limit > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A port on {{ $labels.instance }} is at its connection limit, and loses new ones."

      - alert: PortwrightRulesNotLoading
        expr: portwright_queue_depth > 0 and changes(portwright_queue_depth[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The deferred queue on {{ $labels.instance }} does not move."

      - alert: PortwrightFunctionQuarantined
        expr: portwright_quarantined > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A pipeline function on {{ $labels.instance }} has failed."

      - alert: PortwrightForeignWriter
        expr: increase(portwright_repairs_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Another program keeps changing the bridge on {{ $labels.instance }}."

      - alert: PortwrightLoggingErrors
        expr: increase(portwright_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps logging errors."

      - alert: PortwrightSlowPlugs
        expr: histogram_quantile(0.9, rate(portwright_time_to_provider_seconds_bucket[10m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "New ports on {{ $labels.instance }} wait over five seconds for their first packet."
