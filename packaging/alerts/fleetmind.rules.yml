# Prometheus rules for FleetMind. `severity: critical` is meant to page someone, and `severity: warning` is not.
#
# The rules work if each node is scraped, if some nodes are scraped with `?fleet=true`, or both. They expect a job whose
# name starts with `fleetmind`. If one Prometheus watches several fleets, give each fleet's targets a label `fleet`.
#
# They are one group, because each rule reads what the rules above it have just recorded.
groups:
  - name: fleetmind
    interval: 15s
    rules:
      # A target that is down no longer says which node it is, so this keeps the name that it gave last.
      - record: fleetmind:target:scraped_at
        expr: |
          topk by (job, instance) (1,
            max by (fleet, job, instance, node) (timestamp(fleetmind_self_info))
            or last_over_time(fleetmind:target:scraped_at[1h])
          )
          and on (job, instance) up

      - record: fleetmind:target:info
        expr: fleetmind:target:scraped_at >= bool 0

      - record: fleetmind:fleet:scraped
        expr: max by (fleet) (up{job=~"fleetmind.*"})

      # The end of a silence is remembered, since the only node that knew of it may be the one that is restarting.
      - record: fleetmind:node:silenced_until
        expr: |
          max by (fleet, node) (
            fleetmind_node_silence_remaining_seconds + timestamp(fleetmind_node_silence_remaining_seconds)
          )
          or max by (fleet, node) (fleetmind_node_silenced) * 0
          or last_over_time(fleetmind:node:silenced_until[1h]) > time()

      - record: fleetmind:node:silenced
        expr: fleetmind:node:silenced_until > time() >= bool 0

      # A node is up if any scrape says so. It is down if a scrape says so, or if only its own scrape fails. While the
      # fleet cannot be seen, a node that has paged stays down, so that its alert does not end and fire again.
      - record: fleetmind:node:up
        expr: |
          max by (fleet, node) (fleetmind_node_up) == 1
          or (
            max by (fleet, node) (fleetmind_node_up)
            or max by (fleet, node) (fleetmind:target:info) * 0 and on (fleet) fleetmind:fleet:scraped == 1
            or max by (fleet, node) (ALERTS{alertname="FleetMindNodeDown", alertstate="firing"}) * 0 and on (fleet) (
              fleetmind:fleet:scraped == 0
              or last_over_time(fleetmind_link_up[15m]) unless on (fleet) fleetmind_link_up == 1
            )
          ) unless on (fleet, node) fleetmind_node_retired

      # A node's own scrape has no label `node` on its checks and findings, so these three rules add it.
      - record: fleetmind:check:interval_seconds
        expr: |
          max by (fleet, node, check) (
            fleetmind_check_interval_seconds{node!=""}
            or fleetmind_check_interval_seconds{node=""} * on (job, instance) group_left (node) fleetmind:target:info
          )

      - record: fleetmind:check:age_seconds
        expr: |
          min by (fleet, node, check) (
            fleetmind_findings_age_seconds{node!=""}
            or fleetmind_findings_age_seconds{node=""} * on (job, instance) group_left (node) fleetmind:target:info
          )

      # The findings that are neither OK nor silenced. One is kept for a while if its check is not heard of, so that a
      # failed scrape or a restart does not end its alert and fire it again.
      - record: fleetmind:finding:status
        expr: |
          max by (fleet, node, check, target, aspect) (
            fleetmind_finding_status{node!=""} > 0 unless fleetmind_finding_silenced == 1
            or (fleetmind_finding_status{node=""} > 0 unless fleetmind_finding_silenced == 1)
              * on (job, instance) group_left (node) fleetmind:target:info
          )
          or fleetmind:finding:status
            and on (fleet, node, check) last_over_time(fleetmind:check:age_seconds[5m])
            unless on (fleet, node, check) fleetmind:check:age_seconds
            unless on (fleet, node) fleetmind:node:silenced

      # BAD is a measured fault, and the check has already allowed for brief ones.
      - alert: FleetMindBad
        expr: fleetmind:finding:status == 2
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.check }} {{ $labels.aspect }} of {{ $labels.target }} is BAD"
          description: The tool check_run on that node gives the message, the runbook and the call that looks deeper.

      # A service that is down cannot be measured, so its finding is ERROR and not BAD.
      - alert: FleetMindServiceUnreachable
        expr: fleetmind:finding:status{aspect="reachability"} == 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: the {{ $labels.check }} check cannot reach or log in to {{ $labels.target }}"
          description: The tool check_run on that node gives the cause.

      - alert: FleetMindWarn
        expr: fleetmind:finding:status == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.check }} {{ $labels.aspect }} of {{ $labels.target }} is WARN"
          description: The tool check_run on that node gives the message, the runbook and the call that looks deeper.

      - alert: FleetMindUnmeasured
        expr: fleetmind:finding:status{aspect!="reachability"} == 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.check }} {{ $labels.aspect }} of {{ $labels.target }} cannot be measured"
          description: A fault there would go unnoticed. The tool check_run on that node gives the cause.

      - alert: FleetMindNodeDown
        expr: fleetmind:node:up == 0 unless on (fleet, node) fleetmind:node:silenced
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is down, or cannot be reached"
          description: If it is gone for good, run `fleetmind fleet retire NODE`. Before planned work, run `fleetmind fleet silence`.

      - alert: FleetMindSilent
        expr: |
          fleetmind:fleet:scraped == 0 unless on (fleet) (
            count by (fleet) (up{job=~"fleetmind.*"})
            == count by (fleet) (fleetmind:target:info and on (fleet, node) fleetmind:node:silenced)
          )
          or absent(up{job=~"fleetmind.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No FleetMind node can be scraped, so nothing is being watched
          description: Prometheus's page of targets gives the cause. The job's name must start with fleetmind.

      - alert: FleetMindCutOff
        expr: max by (fleet) (fleetmind_link_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The nodes that are scraped for the fleet cannot reach its broker, so the others are not being watched
          description: The tool list_fleet on a gateway gives the cause.

      - alert: FleetMindFindingsStale
        expr: |
          fleetmind:check:age_seconds > 3 * fleetmind:check:interval_seconds + 60
          unless on (fleet, node) fleetmind:node:silenced
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: the {{ $labels.check }} check has stopped running"
          description: A fault there would go unnoticed. Look at the node's /healthz and its log.

      # These are a node with no findings, a check that has never finished, and a target that is too old to name itself.
      - alert: FleetMindFindingsAbsent
        expr: |
          (
            fleetmind:node:up == 1 unless on (fleet, node) fleetmind:check:interval_seconds
            or fleetmind:check:interval_seconds unless fleetmind:check:age_seconds
          ) unless on (fleet, node) fleetmind:node:silenced
          or up{job=~"fleetmind.*"} == 1 unless on (job, instance) fleetmind_self_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.node $labels.instance }} reports no findings{{ with $labels.check }} of {{ . }}{{ end }}"
          description: It may be an older version, be overloaded, or have no checks on a schedule. Run `fleetmind validate` there.

      # The other failed scrapes are FleetMindNodeDown or FleetMindSilent.
      - alert: FleetMindScrapeFailing
        expr: |
          up{job=~"fleetmind.*"} == 0
          and on (fleet) fleetmind:fleet:scraped == 1
          unless on (job, instance) (fleetmind:target:info unless on (fleet, node) fleetmind:node:up == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Its node is up, or has never been scraped. Prometheus's page of targets gives the cause.

      - alert: FleetMindReloadFailed
        expr: max by (fleet, instance) (fleetmind_config_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: FleetMind could not reload its config or its certificate"
          description: It goes on with the earlier ones. The node's log has the cause.

      - alert: FleetMindActorFailing
        expr: max by (fleet, instance, actor) (fleetmind_actor_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: FleetMind's {{ $labels.actor }} keeps failing"
          description: This is a bug in FleetMind. The node's log has the cause.
