//! Logins and sudo commands, by the real sshd and sudo in the systemd lab.

use super::*;

/// A command that lasts until journald has taken in sudo's line about it.
const UNTIL_LOGGED: &str = "/usr/local/bin/until-logged";

/// A lab in which alice may log in with a key and use sudo, and bob may do neither.
fn lab_with_logins(tree: &Tree) -> Lab {
    let programs = format!("{}/target/tools/logins", env!("CARGO_MANIFEST_DIR"));
    assert!(std::path::Path::new(&programs).exists(), "sshd and sudo are not unpacked; scripts/setup does it");
    sh(&format!("mkdir -p {0}/files; cp -r {programs}/. {0}/files; chmod 4755 {0}/files/usr/bin/sudo", tree.root()));
    let script = tree.path(format!("files{UNTIL_LOGGED}"));
    std::fs::write(&script, "#!/bin/sh\nuntil journalctl -t sudo | grep -q until-logged; do sleep 0.02; done\n")
        .unwrap();
    sh(&format!("chmod 755 {}", script.display()));
    let lab = Lab::boot(tree);
    lab.sh("for name in alice bob sshd; do useradd --create-home --password '*' $name; done
        usermod --append --groups systemd-journal bob
        echo \"127.0.0.1 localhost $(uname -n)\" >/etc/hosts
        echo 'alice ALL=(ALL) NOPASSWD:SETENV: ALL' >/etc/sudoers; chmod 440 /etc/sudoers
        ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key; ssh-keygen -q -t ed25519 -N '' -f /root/key
        install -D -o alice /root/key.pub /home/alice/.ssh/authorized_keys
        printf 'ListenAddress 127.0.0.1\\nUsePAM no\\n' >/etc/ssh/sshd_config
        systemctl start ssh");
    lab
}

fn ssh(lab: &Lab, command: &str) {
    let options = "-i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no -o LogLevel=error";
    lab.sh(&format!("nsenter --net=/proc/1/ns/net ssh {options} alice@127.0.0.1 \"{command}\""));
}

fn as_user(lab: &Lab, name: &str, script: &str) {
    lab.sh(&format!("setpriv --reuid={name} --regid={name} --init-groups bash <<'END'\n{script}\nEND"));
}

/// Waits for a command that holds `last`, and returns all logins and commands, oldest first.
fn told(daemon: &Daemon, last: &str) -> Value {
    let query = json!({"where": "kind ~ login|sudo", "fields": "kind, subject, after, by", "sort": "time"});
    wait_for(last, || {
        Some(daemon.call("list_changes", query.clone())["rows"].take()).filter(|rows| rows.to_string().contains(last))
    })
}

#[test]
fn logins_and_sudo_commands_are_told_once_and_a_users_own_log_lines_are_not() {
    enter_namespaces();
    let tree = Tree::new();
    let lab = lab_with_logins(&tree);
    let start = || {
        let mut command = lab.fleetmind();
        let daemon = Daemon::spawn(
            command
                .env("FLEETMIND_TOKEN", TOKEN)
                .env("FLEETMIND_STATE_DIR", "/var/lib/state")
                .args(["--port=0", QUICKLY]),
        );
        wait_for_samples(&daemon, 2);
        wait_until("a survey", || !daemon.call("list_changes", json!({})).to_string().contains("still looking"));
        daemon
    };
    ssh(&lab, "sudo /bin/echo before the first survey");
    lab.sh("journalctl --sync");
    let daemon = start();

    as_user(&lab, "bob", "for name in alice bob root; do
            logger -p authpriv.notice -t sudo \"   $name : TTY=pts/0 ; PWD=/ ; USER=root ; COMMAND=/bin/forged\"
        done
        logger -p auth.info -t sshd --id=1 'Accepted password for root from 192.0.2.1 port 4 ssh2'
        logger -p authpriv.info -t login 'pam_unix(login:session): session opened for user root(uid=0) by LOGIN(uid=0)'
        printf 'MESSAGE_ID=7b05ebc668384222baa8881179cfda54\\nUNIT=forged.service\\nJOB_RESULT=done\\nMESSAGE=a\\n_PID=1\\n' | logger --journald");
    lab.sh("runuser -u bob true; su bob -c true");
    ssh(&lab, &format!("sudo -u bob TOKEN=env-hunter2 {UNTIL_LOGGED} --password=hunter2 first"));
    let mut expected = vec![
        json!({"kind": "login", "subject": "alice", "after": "ssh from 127.0.0.1 (publickey)", "by": "alice"}),
        json!({"kind": "sudo", "subject": format!("{UNTIL_LOGGED} --password=[redacted] first"), "after": "run as bob", "by": "alice"}),
    ];
    assert_eq!(told(&daemon, "first"), json!(expected));
    assert!(!daemon.call("list_changes", all_fields()).to_string().contains("forged"));
    assert_eq!(row(&daemon.call("list_changes", all_fields()), "kind", "sudo")["source"], "login_history");

    // The daemon is nsenter's child, and has a pid of its own in the lab.
    let pid = sh(&format!("pgrep --parent {}", daemon.process.pid()));
    sh(&format!("kill {pid}; tail --pid={pid} --sleep-interval=0.02 -f /dev/null"));
    lab.sh("! grep -a -r hunter2 /var/lib/state");
    // journald is held up, so that sudo and bob's logger have ended before journald can look at their processes.
    lab.sh("systemctl kill --signal=STOP systemd-journald");
    as_user(&lab, "alice", "sudo /bin/echo second");
    as_user(&lab, "bob", "logger -p authpriv.notice -t sudo '   bob : PWD=/ ; USER=root ; COMMAND=/bin/third'");
    lab.sh("systemctl kill --signal=CONT systemd-journald");
    expected.push(json!({"kind": "sudo", "subject": "/bin/echo second", "after": "run as root", "by": "alice"}));
    lab.sh("journalctl --sync");
    let daemon = start();
    assert_eq!(told(&daemon, "second"), json!(expected));
    // journald may take bob's line from its socket after it has synced.
    wait_until("the gap", || daemon.call("list_changes", json!({})).to_string().contains("some sudo commands"));
    assert_unavailable(&daemon.call("list_changes", json!({})), "some sudo commands", "cannot tell");
}

#[test]
fn with_no_journal_logins_come_from_wtmp_and_no_sudo_command_is_believed() {
    let tree = host().file("var/log/wtmp", "").file("var/log/auth.log", "");
    let append = |kind: u32, user: &str| {
        let time = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S,%6f+00:00").to_string();
        let record = format!("[{kind}] [00100] [ts/0] [{user}] [pts/0] [192.0.2.9] [192.0.2.9] [{time}]");
        sh(&format!("echo '{record}' | utmpdump --reverse >>{}/var/log/wtmp 2>/dev/null", tree.root()));
    };
    append(7, "earlier");
    let daemon = recording(&tree);
    assert_unavailable(&daemon.call("list_changes", json!({})), "sudo commands", "no journal");
    append(7, "alice");
    sh(&format!("cd {}/var/log; mv wtmp wtmp.1; touch wtmp", tree.root()));
    sh(&format!(
        "echo \"$(date -Is) a sudo: bob : PWD=/ ; USER=root ; COMMAND=/bin/id\" >{}/var/log/auth.log",
        tree.root()
    ));
    append(8, "ended");
    append(7, "carol");
    let login = |user| json!({"kind": "login", "subject": user, "after": "pts/0 from 192.0.2.9", "by": user});
    assert_eq!(told(&daemon, "carol"), json!([login("alice"), login("carol")]));
    assert!(!daemon.call("list_changes", json!({"where": "kind = login"})).to_string().contains("sudo commands"));
}
