//! Logs that real programs write and rotate, in a zone that is not UTC. grep and date say what is in them.

use super::*;
use crate::checks::servers::{self, Server};

const ZONE: &str = "Asia/Kolkata";
const LOGS: &str = "/mnt/work/root/var/log";

/// The host's root is then /mnt/work/root, and the programs of integration/labs/log-writers are in /mnt/writers.
fn enter() {
    let writers = format!("{}/target/tools/log-writers", env!("CARGO_MANIFEST_DIR"));
    assert!(std::fs::exists(&writers).unwrap(), "the log writers are not unpacked; scripts/setup does it");
    servers::enter();
    sh(&format!("mkdir /mnt/writers; mount --bind '{writers}' /mnt/writers"));
    servers::run(&format!("mkdir -p {LOGS} root/etc; cp /usr/share/zoneinfo/{ZONE} root/etc/localtime"));
}

fn read_log(arguments: Value) -> Value {
    let mut command = fleetmind();
    command.args(["--host-root", "/mnt/work/root"]);
    call_with(command, "read_log", arguments)
}

fn read(name: &str, mut arguments: Value) -> Value {
    arguments["path"] = format!("/var/log/{name}").into();
    all_pages(arguments, read_log)
}

/// The rows' times must be those that date reads from what the script prints.
#[track_caller]
fn assert_times(result: &Value, script: &str) {
    let theirs = sh(&format!("cd {LOGS}; {script} | TZ={ZONE} date -f - +%s%N"));
    let time =
        |row: &Value| row["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_nanosecond().to_string();
    assert_eq!(Vec::from_iter(rows(result).iter().map(time)), Vec::from_iter(theirs.lines()));
    assert!(!rows(result).is_empty());
}

fn logrotate(name: &str, directives: &str) {
    std::fs::write(
        "/mnt/work/rotate.conf",
        format!("{LOGS}/{name} {{\nrotate 9\n{}\n}}\n", directives.replace('|', "\n")),
    )
    .unwrap();
    servers::run("/mnt/writers/usr/sbin/logrotate --force --state rotate.state rotate.conf");
}

#[test]
fn nginx_logs_are_read_across_a_rotation() {
    enter();
    let config = format!(
        "daemon off; pid /mnt/work/nginx.pid; error_log {LOGS}/error.log; events {{}}
         http {{
           access_log {LOGS}/access.log;
           client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
           server {{ listen 127.0.0.1:8080; location / {{ return 200; }} location /api {{ proxy_pass http://127.0.0.1:8081; }} }}
         }}"
    );
    std::fs::write("/mnt/work/nginx.conf", config).unwrap();
    let nginx = format!("env TZ={ZONE} nginx -p /mnt/work -e stderr -c nginx.conf");
    let _server = Server::start(&nginx, &servers::listening(8080));
    let request = |count: usize| {
        // The rounds differ, since a generation with the very same lines and times is taken for a copy in the making.
        sh(&format!("curl -s --noproxy '*' 'http://127.0.0.1:8080/{{page,api}}/{count}/[1-5]?token=Swordfish-7'"));
        wait_until("the lines", || sh(&format!("zcat -f {LOGS}/access.log* | wc -l")) == count.to_string());
    };
    request(10);
    logrotate("access.log", "compress|copytruncate");
    request(20);

    let failed = read("access.log", json!({"level": "error", "since": "1h", "lines": 3}));
    assert_times(
        &failed,
        r#"zgrep -h '" 502 ' access.log.1.gz access.log | cut -d[ -f2 | cut -d] -f1 | sed 's|/| |g; s/:/ /'"#,
    );
    assert_eq!(rows(&failed).len(), 10);
    let errors = read("error.log", json!({"match": "connection refused", "level": "err"}));
    assert_times(&errors, "grep -i 'connection refused' error.log | cut -c-19");
    let summary = read_log(json!({"summarize": true, "since": "1h"}));
    assert_fields(&summary, json!({"matched": 30, "omitted": 0}));
    assert!(![failed, errors, summary].iter().any(|result| result.to_string().contains("Swordfish")));
}

#[test]
fn a_postgresql_error_comes_with_its_statement_and_without_its_password() {
    enter();
    servers::run("initdb -D data -U admin --no-sync --no-locale --auth=trust");
    let settings = format!(
        "-c fsync=off -c shared_buffers=8MB -c dynamic_shared_memory_type=mmap -c log_timezone=America/New_York \
         -c logging_collector=on -c log_directory={LOGS} -c log_destination=stderr,jsonlog"
    );
    let _server = Server::start(&format!("postgres -D data -k /mnt/work {settings}"), "pg_isready -h /mnt/work");
    servers::run(
        "psql -h /mnt/work -U admin -d postgres -X -c $'select\\n1/0' -c $'alter role ghost password\\n\\'Swordfish-7\\'' || true",
    );
    wait_until("the errors", || sh(&format!("cat {LOGS}/postgresql-* | grep -c Swordfish || true")) == "2");

    let errors = read("postgresql.log", json!({"level": "err", "match": "error:", "since": "1h"}));
    assert_times(&errors, "grep -h ERROR: postgresql-*.log | cut -d' ' -f1-3");
    assert!(messages(&errors)[0].ends_with("STATEMENT:  select\n\t1/0"), "{errors}");
    let in_json = read("postgresql.json", json!({"level": "err", "match": "zero|ghost"}));
    assert_eq!(column(&in_json, "time"), column(&errors, "time"));
    assert!(!format!("{errors}{in_json}").contains("Swordfish"), "{errors}{in_json}");
}

#[test]
fn what_sshd_tells_rsyslog_is_read_in_each_of_its_formats() {
    enter();
    // The test's own /dev has the socket that sshd logs to.
    sh("mkdir /mnt/dev; cp -a /dev/{null,zero,random,urandom,fd} /mnt/dev; ln -s /mnt/work/socket /mnt/dev/log
        mount --bind /mnt/dev /dev");
    let formats = [
        ("auth.log", "Traditional", "FileFormat"),
        ("syslog", "", "FileFormat"),
        ("sent.log", "", "SyslogProtocol23Format"),
    ];
    let actions = formats.map(|(file, style, name)| format!("auth,authpriv.* {LOGS}/{file};RSYSLOG_{style}{name}\n"));
    let input = "module(load=\"imuxsock\" SysSock.Name=\"/mnt/work/socket\")";
    std::fs::write("/mnt/work/rsyslog.conf", format!("{input}\n{}", actions.concat())).unwrap();
    let rsyslog =
        "/mnt/writers/usr/sbin/rsyslogd -n -iNONE -f /mnt/work/rsyslog.conf -M $(echo /mnt/writers/usr/lib/*/rsyslog)";
    let _rsyslog = Server::start(&format!("env TZ={ZONE} {rsyslog}"), "[ -S socket ]");
    servers::run(
        "/mnt/writers/usr/bin/ssh-keygen -q -t ed25519 -N '' -f key
         printf 'ListenAddress 127.0.0.1:2222\\nHostKey /mnt/work/key\\nPidFile none\\n' >sshd.conf
         for part in session auth; do
           path=/mnt/writers/usr/lib/openssh/sshd-$part; [ ! -e $path ] || echo Sshd${part}Path $path >>sshd.conf
         done",
    );
    let _sshd = Server::start("/mnt/writers/usr/sbin/sshd -D -f /mnt/work/sshd.conf", &servers::listening(2222));
    servers::run(
        "for user in ann bob; do
           /mnt/writers/usr/bin/ssh -F none -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -p 2222 $user@127.0.0.1 || true
         done
         logger -i -t app -p auth.info <key; logger -p auth.info end",
    );
    wait_until("the lines", || sh(&format!("cat {LOGS}/* | grep -c ' end$' || true")) == "3");

    for (file, time) in [("auth.log", "cut -c-15"), ("syslog", "cut -d' ' -f1"), ("sent.log", "cut -d' ' -f2")] {
        let invalid = read(file, json!({"match": "Invalid user", "since": "10m"}));
        assert_times(&invalid, &format!("grep 'Invalid user' {file} | {time}"));
        assert_eq!(rows(&invalid).len(), 2);
        let all = read(file, json!({"lines": 100})).to_string();
        assert!(sh("grep -v -e ----- /mnt/work/key").lines().all(|line| !all.contains(line)), "{all}");
    }
}

#[test]
fn no_way_of_rotating_between_two_pages_repeats_or_loses_a_line() {
    enter();
    for (number, directives) in [
        "create",
        "copytruncate",
        "create|compress",
        "copytruncate|compress|delaycompress",
        "create|compress|compresscmd /usr/bin/xz|compressext .xz",
        "create|compress|compresscmd /usr/bin/zstd|compressext .zst|delaycompress",
        "create|compress|dateext|dateformat -%Y%m%d-%s",
    ]
    .into_iter()
    .enumerate()
    {
        let (name, mut written) = (format!("app{number}.log"), 0);
        let mut write_and_rotate = || {
            let (first, last) = (written + 1, written + 5);
            servers::run(&format!(
                "for n in $(seq {first} {last}); do echo $(date -Ins) line $n; done >>{LOGS}/{name}"
            ));
            // A dated name has whole seconds, and logrotate refuses one that exists.
            wait_until("a new second", || sh(&format!("ls {LOGS} | grep -c -- -$(date +%s) || true")) == "0");
            logrotate(&name, directives);
            written = last;
        };
        write_and_rotate();
        servers::run(&format!("for n in a b c d; do echo $(date -Ins) line $n; done >>{LOGS}/{name}"));
        let pages = all_pages(json!({"path": format!("/var/log/{name}"), "lines": 3}), |arguments| {
            let page = read_log(arguments);
            write_and_rotate();
            page
        });
        assert_eq!(messages(&pages).join(",").replace("line ", ""), "1,2,3,4,5,a,b,c,d", "{directives}");
        let all = read(&name, json!({"match": "line [0-9]*[05]$"}));
        assert_times(
            &all,
            &format!(
                "for file in {name}*; do [ ! -s $file ] || zstdcat -f $file; done | grep 'line [0-9]*[05]$' | cut -d' ' -f1 | sort"
            ),
        );
    }
}
