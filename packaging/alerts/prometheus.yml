# An example of a Prometheus config for FleetMind. Either job is enough, and both together page no one twice.
# The relative paths are files beside this one:
#
#   for node in 192.0.2.10 192.0.2.11; do fleetmind certificate --url $node:8765; done >fleetmind.pem
#   fleetmind token --client >fleetmind.token

rule_files: [fleetmind.rules.yml]

alerting:
  alertmanagers:
    - static_configs: [{targets: ["127.0.0.1:9093"]}]

scrape_configs:
  # Two nodes answer for the whole fleet, so that either can restart. On NATS they must be gateways.
  - job_name: fleetmind-fleet
    params: {fleet: ["true"]}
    scrape_interval: 15s
    scrape_timeout: 10s
    honor_labels: true
    scheme: https
    tls_config: {ca_file: fleetmind.pem}
    authorization: {credentials_file: fleetmind.token}
    static_configs: [{targets: ["192.0.2.10:8765", "192.0.2.11:8765"]}]

  # Each node answers for itself. List every node here.
  - job_name: fleetmind
    scrape_interval: 15s
    scrape_timeout: 10s
    honor_labels: true
    scheme: https
    tls_config: {ca_file: fleetmind.pem}
    authorization: {credentials_file: fleetmind.token}
    static_configs: [{targets: ["192.0.2.10:8765", "192.0.2.11:8765"]}]
