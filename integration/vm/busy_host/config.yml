# One config for the three nodes. It sets no interval, timeout or threshold.
label: {role: db}
node_name: db-1
join_url: [http://127.0.0.1:8765, http://127.0.0.1:9000]
checks:
  postgres:
    when: role=db
    targets:
      - name: primary
        dsn: host=localhost dbname=postgres user=fleetmind sslmode=verify-full sslrootcert=/etc/lab-tls/ca.pem
        password_env: DATABASE_PASSWORD
      - name: replica
        dsn: host=localhost port=5433 dbname=postgres user=fleetmind sslmode=verify-full sslrootcert=/etc/lab-tls/ca.pem
        password_env: DATABASE_PASSWORD
  mysql:
    when: role=db
    ca_cert: /etc/lab-tls/ca.pem
    targets: [{dsn: "fleetmind@tcp(localhost:3306)/?tls=true", password_env: DATABASE_PASSWORD}]
  redis:
    when: role=cache
    targets: ["localhost:6380", "localhost:6382"]
    tls: true
    ca_cert: /etc/lab-tls/ca.pem
    username: fleetmind
    password_env: DATABASE_PASSWORD
  http:
    when: role=web
    ca_cert: /etc/lab-tls/ca.pem
    targets: [{url: "https://localhost/health", expect_body: ok}]
  certs:
    when: role=web
    ca_cert: /etc/lab-tls/ca.pem
    targets: [localhost]
  tcp:
    targets:
      - {name: sshd, address: "localhost:22", expect_banner: SSH-2.0}
      - {name: mariadb, address: "localhost:3306", when: role=db}
  ntp:
    targets: [127.0.0.1]
  expect:
    - {name: nginx runs, tool: list_processes, where: [name = nginx], when: role=web}
    - {name: cron runs, tool: list_systemd_units, where: [unit = cron.service, active_state = active]}
    - {name: no telnet, tool: list_sockets, where: [state = listen, local_port = 23], expect: count = 0}
    - {name: openssl is patched, tool: list_packages, where: [name = openssl, version >= 3.0.17], when: role=db}
