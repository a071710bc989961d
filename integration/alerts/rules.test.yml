# `promtool test rules` runs this. Each series has a sample a minute: `1x4 stale` is five samples of 1, and then its end.
rule_files: [../../packaging/alerts/fleetmind.rules.yml]
evaluation_interval: 15s

tests:
  - name: BAD pages at once and only once, whichever scrapes bring it, and resolves
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="c"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="c", node="c"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="c", node="c"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="c", check="disk"}', values: 60x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="c", check="disk"}', values: 30x30}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="c", check="disk", target="/srv", aspect="space"}', values: 0x1 2x2 0x9}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", node="c", check="disk", target="/srv", aspect="space"}', values: 0x1 2x2 0x9}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="b", node="c", check="disk", target="/srv", aspect="space"}', values: 0x1 2x2 0x9}
    promql_expr_test:
      - expr: &firing count by (alertname, severity, fleet, node, target) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="FleetMindBad", severity="critical", node="c", target="/srv"}', value: 1}
      - {expr: *firing, eval_time: 5m, exp_samples: []}
    alert_rule_test:
      - alertname: FleetMindBad
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, node: c, check: disk, target: /srv, aspect: space}
            exp_annotations:
              summary: "c: disk space of /srv is BAD"
              description: The tool check_run on that node gives the message, the runbook and the call that looks deeper.

  - name: a silenced finding pages only when its silence ends
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="disk", target="/srv", aspect="space"}', values: 2x9}
      - {series: 'fleetmind_finding_silenced{job="fleetmind", instance="a", check="disk", target="/srv", aspect="space"}', values: 1x4 0x4}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", node="b", check="disk", target="/srv", aspect="space"}', values: 2x9}
      - {series: 'fleetmind_finding_silenced{job="fleetmind", instance="a", node="b", check="disk", target="/srv", aspect="space"}', values: 1x4 0x4}
    promql_expr_test:
      - expr: &ever count by (alertname, severity, fleet, node, target) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="FleetMindBad", severity="critical", node="a", target="/srv"}', value: 1}
          - {labels: '{alertname="FleetMindBad", severity="critical", node="b", target="/srv"}', value: 1}

  - name: a service that stays unreachable pages, and WARN and any other ERROR only warn, if they last
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", check="disk"}', values: 60x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", check="disk"}', values: 30x30}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="redis", target="cache", aspect="reachability"}', values: 3x30}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="redis", target="blip", aspect="reachability"}', values: 3 0x29}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="disk", target="/srv", aspect="space"}', values: 1x30}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="disk", target="/nfs", aspect="space"}', values: 3x30}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="disk", target="/tmp", aspect="space"}', values: 1x9 0x20}
    promql_expr_test:
      - {expr: *ever, eval_time: 1m, exp_samples: []}
      - expr: *ever
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="FleetMindServiceUnreachable", severity="critical", node="a", target="cache"}', value: 1}
      - expr: *ever
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FleetMindServiceUnreachable", severity="critical", node="a", target="cache"}', value: 1}
          - {labels: '{alertname="FleetMindWarn", severity="warning", node="a", target="/srv"}', value: 1}
          - {labels: '{alertname="FleetMindUnmeasured", severity="warning", node="a", target="/nfs"}', value: 1}

  - name: a failed scrape neither ends an alert nor fires it again
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x3 0 1x9}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x3 stale 1x9}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x3 stale 1x9}
      - {series: 'fleetmind_link_up{job="fleetmind", instance="a"}', values: 1x3 stale 1x9}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="a", check="disk"}', values: 60x3 stale 60x9}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="a", check="disk"}', values: 30x3 stale 30x9}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", node="a", check="disk", target="/srv", aspect="space"}', values: 2x3 stale 2x9}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="b"}', values: 0x3 stale 0x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m30s
        exp_samples:
          - {labels: '{alertname="FleetMindBad", severity="critical", node="a", target="/srv"}', value: 1}
          - {labels: '{alertname="FleetMindNodeDown", severity="critical", node="b"}', value: 1}
      - expr: &refired sum by (alertname) (changes(ALERTS_FOR_STATE[1h])) > 0
        eval_time: 10m
        exp_samples: []

  - name: the finding of a node that is no longer named ends
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 60x1 stale}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 30x1 stale}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", node="b", check="disk", target="/srv", aspect="space"}', values: 2x1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="FleetMindBad", severity="critical", node="b", target="/srv"}', value: 1}
      - {expr: *firing, eval_time: 8m, exp_samples: []}

  - name: a node that dies pages once, though its own scrape and two others tell of it
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="c"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="c", node="c"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="c", node="c"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="c"}', values: 1x1 0x9}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="c"}', values: 1x2 0x9}
    promql_expr_test:
      - {expr: *ever, eval_time: 4m, exp_samples: []}
      - expr: *ever
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="FleetMindNodeDown", severity="critical", node="c"}', value: 1}

  - name: a node that only its own scrape knows of stays down under its name
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x99}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x99}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x99}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", check="disk"}', values: 60x99}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", check="disk"}', values: 30x99}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="FleetMindNodeDown", severity="critical", node="b"}', value: 1}
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="FleetMindNodeDown", severity="critical", node="b"}', value: 1}

  - name: a node that one scrape cannot reach, and another can, is up
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="c"}', values: 0x9}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="c"}', values: 1x9}
    promql_expr_test:
      - {expr: *ever, eval_time: 9m, exp_samples: []}

  - name: a retired node pages no more, though it is still a target
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", check="disk"}', values: 60x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", check="disk"}', values: 30x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="b"}', values: 1x1 0x3 stale}
      - {series: 'fleetmind_node_retired{job="fleetmind", instance="a", node="b"}', values: _x6 1x24}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="FleetMindNodeDown", severity="critical", node="b"}', value: 1}
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a renamed node is not missed under its old name
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x9}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="new"}', values: _x2 1x7}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="new"}', values: _x2 1x7}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", check="disk", target="/srv", aspect="space"}', values: 0x2 2x6}
    promql_expr_test:
      - expr: *ever
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FleetMindBad", severity="critical", node="new", target="/srv"}', value: 1}

  - name: a rolling restart under a silence pages no one, though each node's own series go away
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x1 0x3 1x9}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x1 stale _x3 1x9}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x1 stale _x3 1x9}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x6 0x3 1x4}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x6 stale _x3 1x4}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x6 stale _x3 1x4}
      - {series: 'fleetmind_node_silenced{job="fleetmind", instance="a", node="a"}', values: 1x1 stale _x3 1x9}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="a", node="a"}', values: 1800-60x1 stale _x3 1440-60x9}
      - {series: 'fleetmind_node_silenced{job="fleetmind", instance="b", node="b"}', values: 1x6 stale _x3 1x4}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="b", node="b"}', values: 1800-60x6 stale _x3 1140-60x4}
    promql_expr_test:
      - {expr: *ever, eval_time: 14m, exp_samples: []}

  - name: a silence that is ordered after the node died holds, until it is lifted
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="b"}', values: _x2 0x20}
      - {series: 'fleetmind_node_silenced{job="fleetmind", instance="a", node="b"}', values: _x2 0 1x4 0x9}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="a", node="b"}', values: _x3 1800-60x4 stale}
    promql_expr_test:
      - {expr: *ever, eval_time: 9m, exp_samples: []}
      - expr: *ever
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="FleetMindNodeDown", severity="critical", node="b"}', value: 1}

  - name: the only target may restart under a silence, and pages if it is not back when that ends
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_node_silenced{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="a", node="a"}', values: 600 540 stale}
    promql_expr_test:
      - {expr: *ever, eval_time: 11m, exp_samples: []}
      - expr: *ever
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical"}', value: 1}

  - name: a silence that was lifted is not remembered
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x2 0x9}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x2 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x2 stale}
      - {series: 'fleetmind_node_silenced{job="fleetmind", instance="a", node="a"}', values: 1x1 0 stale}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="a", node="a"}', values: 1800 1740 stale}
    promql_expr_test:
      - expr: *ever
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical"}', value: 1}

  - name: when no scrape works there is one page, and not one for each node
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x1 stale}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
    promql_expr_test:
      - {expr: *ever, eval_time: 3m, exp_samples: []}
      - expr: *ever
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical"}', value: 1}

  - name: a Prometheus with no FleetMind job pages
    interval: 1m
    input_series:
      - {series: 'up{job="node", instance="a"}', values: 1x9}
    promql_expr_test:
      - expr: *ever
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical"}', value: 1}

  - name: two fleets with a node of one name are kept apart
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a", fleet="x"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", fleet="x", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", fleet="x", node="a"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="a2", fleet="y"}', values: 1x1 0x9}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a2", fleet="y", node="a"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a2", fleet="y", node="a"}', values: 1x1 stale}
    promql_expr_test:
      - expr: *ever
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical", fleet="y"}', value: 1}

  - name: a broker that no gateway can reach is one page
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x30}
      - {series: 'fleetmind_link_up{job="fleetmind", instance="a"}', values: 1 0x9}
      - {series: 'fleetmind_link_up{job="fleetmind", instance="b"}', values: 1x4 0x5}
    promql_expr_test:
      - {expr: *ever, eval_time: 6m, exp_samples: []}
      - expr: *ever
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="FleetMindCutOff", severity="critical"}', value: 1}

  - name: findings are stale by the interval of their own check
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", check="disk"}', values: 60x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", check="disk"}', values: 0+60x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 3600x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 0+60x30}
    promql_expr_test:
      - {expr: *ever, eval_time: 9m, exp_samples: []}
      - expr: *ever
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FleetMindFindingsStale", severity="critical", node="a"}', value: 1}

  - name: a node with no findings, a check that never finishes and an old target each warn
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="a", check="disk"}', values: 60x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="b"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="old"}', values: 1x30}
    promql_expr_test:
      - {expr: *ever, eval_time: 14m, exp_samples: []}
      - expr: *ever
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="FleetMindFindingsAbsent", severity="warning", node="a"}', value: 1}
          - {labels: '{alertname="FleetMindFindingsAbsent", severity="warning", node="b"}', value: 1}
          - {labels: '{alertname="FleetMindFindingsAbsent", severity="warning"}', value: 1}

  - name: a target that cannot be scraped only warns, while another scrape has its node
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="a", check="disk"}', values: 60x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="a", check="disk"}', values: 30x30}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 60x30}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 30x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="b"}', values: 1x30}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 0x98}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
    promql_expr_test:
      - expr: *ever
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FleetMindScrapeFailing", severity="warning"}', value: 1}

  - name: a reload that failed warns
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_config_last_reload_successful{job="fleetmind", instance="a"}', values: 0x9}
    promql_expr_test:
      - expr: *ever
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="FleetMindReloadFailed", severity="warning"}', value: 1}

  - name: an actor that keeps failing warns
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x30}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="a"}', values: 1x30}
      - {series: 'fleetmind_actor_up{job="fleetmind", instance="a", actor="Recorder"}', values: 0x9}
    promql_expr_test:
      - expr: *ever
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="FleetMindActorFailing", severity="warning"}', value: 1}

  - name: a target that was taken out of the config is not missed
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x9}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 stale}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
    promql_expr_test:
      - {expr: *ever, eval_time: 9m, exp_samples: []}

  - name: a node that was down stays down while the gateway is without its broker
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x9}
      - {series: 'fleetmind_link_up{job="fleetmind", instance="a"}', values: 1x3 0 1x4}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="a", node="b"}', values: 0x3 stale 0x4}
    promql_expr_test:
      - {expr: *refired, eval_time: 9m, exp_samples: []}

  - name: a silence holds back what was last known of a node, and its stale findings
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x9}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="b", check="disk"}', values: 30 stale}
      - {series: 'fleetmind_finding_status{job="fleetmind", instance="a", node="b", check="disk"}', values: 2 stale}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="a", node="b"}', values: _x2 900x7}
      - {series: 'fleetmind_check_interval_seconds{job="fleetmind", instance="a", node="c", check="disk"}', values: 60x9}
      - {series: 'fleetmind_findings_age_seconds{job="fleetmind", instance="a", node="c", check="disk"}', values: 900x9}
      - {series: 'fleetmind_node_silence_remaining_seconds{job="fleetmind", instance="a", node="c"}', values: 900x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: []}

  - name: a target that has never been scraped, as with a wrong token, is one page
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 0x30}
    promql_expr_test:
      - expr: *ever
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical"}', value: 1}

  - name: when all scrapes fail there is one page, though one of them failed first
    interval: 1m
    input_series:
      - {series: 'up{job="fleetmind", instance="a"}', values: 1x2 0x9}
      - {series: 'up{job="fleetmind", instance="b"}', values: 1x1 0x10}
      - {series: 'fleetmind_self_info{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
      - {series: 'fleetmind_node_up{job="fleetmind", instance="b", node="b"}', values: 1x1 stale}
    promql_expr_test:
      - expr: *ever
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="FleetMindSilent", severity="critical"}', value: 1}
