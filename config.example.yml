## FleetMind's config file: /etc/fleetmind/config.yml for root, else ~/.config/fleetmind/config.yml.
## Nothing is needed here: the host checks run without it. Take the "# " off the lines that you want, then run
## `fleetmind validate`. `fleetmind skill print config-schema` lists every key with its default.

## The daemon's keys are read at start-up. SIGHUP, or `systemctl reload fleetmind`, reads some of them again.
# bind: 127.0.0.1
# port: 8765
# label: {role: db}
# redact:
#   patterns: [email, 'CUST-[0-9]{8}']
# files:
#   allow: ['/opt/shop/logs/*']
#   deny: [/var/log/payments]

## All that follows is read anew for each run of the checks.
# check_interval_seconds: 60
# module_overrides:
#   certs: {interval: 1h}
# timeout_seconds: 5
# retries: 1
# labels: {env: prod}

# runbooks:
#   - check: postgres
#     target: "db-*"
#     runbook: https://wiki.example.org/postgres
#     remediation: Look at the replicas before failing over.

## Findings that are expected are marked as silenced, and those that follow from another are lowered to WARN.
# maintenance:
#   - {check: cpu, daily: "02:00-03:30"}
# depends_on:
#   - {check: http, on_check: tcp, same_host: true}

# checks:
##  Host modules are on already. Name one only to change it.
#   disk:
#     warn_pct: 85
#     ignore: [/scratch/*, tmpfs]
#   units:
#     ignore: [apt-daily*]
#   clock:
#     enabled: false

##  Your own checks count the rows of any table tool. `when` ties one, or any module or target, to a node's labels.
#   expect:
#     - {name: sshd runs, tool: list_processes, where: [name = sshd]}
#     - {name: no telnet, tool: list_sockets, where: [state = listen, local_port = 23], expect: count = 0, when: env=prod}

##  Service modules run when they have targets.
#   certs:
#     warn_days: 21
#     targets: [www.example.org, "mail.example.org:993"]

#   http:
#     targets:
#       - url: https://www.example.org/health
#         expect_body: ok
#         max_latency_ms: 1000

#   tcp:
#     targets:
#       - {name: bastion, address: "bastion.example.org:22", expect_banner: SSH-2.0}

#   dns:
#     resolvers: [192.0.2.53]
#     targets:
#       - {name: www.example.org, type: A, expect: [192.0.2.10]}

#   ntp:
#     targets: [time.example.org]

##  Keep passwords out of this file: name a variable, or write ${VAR} or ${file:PATH}.
##  `fleetmind perms MODULE` prints the grant that each database needs.
#   postgres:
#     targets:
#       - name: db-main
#         dsn: host=db.example.org user=fleetmind sslmode=verify-full
#         password_env: POSTGRES_PASSWORD

#   mysql:
#     targets:
#       - name: shop
#         dsn: fleetmind@tcp(shop.example.org:3306)/?tls=true
#         password_env: MYSQL_PASSWORD

##  certs, tcp, ntp and redis can also find their targets in an Ansible inventory or in SRV records.
#   redis:
#     tls: true
#     username: fleetmind
#     password_env: REDIS_PASSWORD
#     ansible_inventory: /etc/ansible/hosts
#     ansible_groups: [cache]
#     dns_srv: [_redis._tcp.example.org]
