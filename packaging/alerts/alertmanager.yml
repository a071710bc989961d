# An example of an Alertmanager config for FleetMind's rules. Replace the two webhooks with your pager and your tickets.

route:
  receiver: tickets
  # A fault that many nodes see, such as a database that is down, is then one notification.
  group_by: [fleet, alertname, check]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 24h
  routes:
    - matchers: [severity="critical"]
      receiver: pager
      repeat_interval: 4h

# What was last known of a node that is down, or of a fleet that cannot be seen, is no news.
inhibit_rules:
  - source_matchers: [alertname="FleetMindNodeDown"]
    target_matchers: [alertname=~"FleetMind.+", alertname!="FleetMindNodeDown"]
    equal: [fleet, node]
  - source_matchers: [alertname="FleetMindSilent"]
    target_matchers: [alertname=~"FleetMind.+", alertname!="FleetMindSilent"]
    equal: [fleet]

receivers:
  - name: pager
    webhook_configs: [{url: "http://127.0.0.1:5001/pager", send_resolved: true}]
  - name: tickets
    webhook_configs: [{url: "http://127.0.0.1:5001/tickets", send_resolved: true}]
