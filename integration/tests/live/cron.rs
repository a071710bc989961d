//! `list_cron_jobs` against Debian's own cron, run-parts and anacron. Each job makes a file in /mnt/ran.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use crate::support::*;

/// Berlin's clocks go from 02:00 to 03:00 a minute and a half later.
const START: &str = "2027-03-28 01:58:30";
/// The latest run that is waited for, in UTC.
const END: &str = "2027-03-28T01:01:00Z";

/// Gives this thread an /etc, a spool and a /dev/log of its own, with no job in them.
fn enter() {
    let unpacked = format!("{}/target/tools/cron", env!("CARGO_MANIFEST_DIR"));
    assert!(fs::exists(&unpacked).unwrap(), "cron is not unpacked; scripts/setup does it");
    scratch();
    sh(&format!(
        "cd /mnt; mkdir cron etc work dev dev/shm; mkdir -m 777 ran; mount --bind '{unpacked}' cron
         mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work overlay /etc
         for place in /run /var/spool /var/log; do mount -t tmpfs -o mode=755 none $place; done
         cp -a /dev/{{null,urandom}} dev; ln -s /run/systemd/journal/dev-log dev/log; mount --bind dev /dev
         rm -rf /etc/cron* /etc/anacrontab; mkdir -p /etc/cron.{{d,hourly,daily}} /var/spool/cron/crontabs
         cp cron/etc/pam.d/cron /etc/pam.d; ln -sf /usr/share/zoneinfo/Europe/Berlin /etc/localtime
         rm -f /etc/machine-id; echo 0123456789abcdef0123456789abcdef >/etc/machine-id
         for user in u{{1..9}}; do useradd -l -M -d /mnt $user; done"
    ));
}

fn with_clock(command: &mut Command, clock: &str) {
    let library = sh("dpkg -L libfaketime | grep /libfaketimeMT.so.1$");
    command.args([
        "env",
        &format!("LD_PRELOAD={library}"),
        &format!("FAKETIME={clock}"),
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
    ]);
}

/// Cron, as the first process of a pid namespace, on a clock that runs a minute in a second.
struct Cron(Process);

impl Cron {
    fn start() -> Self {
        let mut command = isolated(Command::new("unshare"));
        command.args(["--pid", "--kill-child", "--mount-proc"]);
        with_clock(&mut command, &format!("@{START} x60"));
        Self(Process::spawn(command.args(["/mnt/cron/usr/sbin/cron", "-f"]).stderr(Stdio::null())))
    }

    fn list(&self, clock: Option<&str>) -> Value {
        let mut command = isolated(Command::new("nsenter"));
        command.args(["--pid", "--mount", "--target", &sh(&format!("pgrep -P {}", self.0.pid()))]);
        clock.inspect(|clock| with_clock(&mut command, clock));
        command.arg(BINARY);
        call_with(command, "list_cron_jobs", all_fields())
    }

    /// Waits for these jobs, and then for two more of cron's rounds. Returns all that ran.
    fn ran_with(&self, expected: &BTreeSet<String>) -> BTreeSet<String> {
        let rounds = || fs::read("/mnt/rounds").unwrap_or_default().len();
        // The comparison that follows says more than a timeout would.
        wait_until("the jobs", || ran().is_superset(expected) || rounds() > 20);
        let so_far = rounds();
        wait_until("two more rounds", || rounds() >= so_far.max(2) + 2);
        ran()
    }
}

fn ran() -> BTreeSet<String> {
    let names = fs::read_dir("/mnt/ran").unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    // A line with CRLF makes a file of another name than was meant.
    names.filter(|name| !name.ends_with('\r')).collect()
}

/// The file that a job makes. A script of run-parts makes the one of its own name.
fn mark_of(job: &Value) -> Option<String> {
    let command = job["command"].as_str()?;
    let (_, rest) = command.split_once("/mnt/ran/").or(command.split_once("/etc/cron.hourly/"))?;
    Some(rest.split([' ', '%']).next()?.to_owned())
}

fn marks(result: &Value, is_wanted: impl Fn(&Value) -> bool) -> BTreeSet<String> {
    rows(result).iter().filter(|job| is_wanted(job)).filter_map(mark_of).collect()
}

#[track_caller]
fn assert_says(result: &Value, field: &str, expected: &[(&str, &str)]) {
    for (name, part) in expected {
        let is_it = |job: &&Value| job["source"].as_str().unwrap().ends_with(&format!("/{name}"));
        let job = rows(result).iter().find(is_it).unwrap_or_else(|| panic!("no job of {name} in {result}"));
        assert_contains(job[field].as_str().unwrap_or_else(|| panic!("no {field} in {job}")), part);
    }
}

/// `table NAME BEFORE [AFTER]` writes a crontab with one good job between two texts. `at NAME SCHEDULE` writes one job.
const HELPERS: &str = r#"
    job() { echo "* * * * * ${2-root} touch /mnt/ran/$1"; }
    table() { { printf -- "${2-}"; job "$1"; printf -- "${3-}"; } >"/etc/cron.d/$1"; }
    at() { echo "$2 root touch /mnt/ran/$1" >"/etc/cron.d/$1"; }
    spool() { job "$1" '' >"/var/spool/cron/crontabs/$1"; chmod 600 "/var/spool/cron/crontabs/$1"; }
    script() { printf '#!/bin/sh\ntouch /mnt/ran/%s\n' "$1" >"/etc/cron.hourly/$1"; chmod 755 "/etc/cron.hourly/$1"; }
    printf '%s\n' '* * * * * root echo >>/mnt/rounds' '59 1 * * * root   cd / && run-parts --report /etc/cron.hourly' >/etc/crontab
    cd /etc/cron.d
"#;

const FILES: &str = r#"
    table plain; table Mixed_case-1; table with.dot; table backup~; table .hidden
    table private; chmod 600 private; table executable; chmod 755 executable; table shared; chmod 664 shared
    table strangers; chown u1 strangers; table linked; ln linked /etc/second-name
    for name in by-link by-strangers-link; do table $name; mv $name /mnt; ln -s /mnt/$name .; done
    chown -h u1 by-strangers-link; ln -s /nowhere dangling
    table unended; truncate -s -1 unended; table unended-variable '' A=1; table unended-comment '' '# end'
    table blank-crlf '\r\n'; table variable-crlf 'A=1\r\n# x\r\n'; table bom '\xef\xbb\xbf'; table bom-variable '\xef\xbb\xbfA=1\n'
    table bad-later '' '61 * * * * root true\n'; table no-user '* * * * * /bin/true now\n'; table no-command '* * * * * root\n'
    table no-user-word '* * * * * echo hello\n'; table unknown-user '* * * * * ghost true\n'
    table empty-variable 'MAILTO=\n'; table quoted-variables ' A = "x y"\n"B C"=1\nD=""\n'; table exported 'export A=1\n'
    table open-quote 'A="x\n'; table after-quote 'A="x" y\n'; table unknown-name '@often root true\n'
    for length in 998 999; do table long$length "* * * * * root : $(printf %0$((length - 2))d)\n"; done
    for lines in 10002 10003; do table lines$lines "$(printf '#\\n%.0s' $(seq $lines))"; done
    spool root; spool u1; chown u1 /var/spool/cron/crontabs/u1; spool u2; spool ghost
    cd /var/spool/cron/crontabs
    spool u3; chmod 644 u3; spool u4; chown u1 u4; spool u5; ln u5 ../second; spool u6; mv u6 /mnt; ln -s /mnt/u6 .
    spool u7; chage -E 2020-01-01 u7; spool u8; chage -d 0 u8; spool u9; chage -d 2020-01-01 -M 30 u9
    spool daemon; mv daemon ..; spool bin; echo '* * * * *' >>bin; spool sys; echo '* * * * * * true' >>sys
    table blank-command '* * * * * root \n'
    script hourly; script hourly.sh; script unmarked; chmod 644 /etc/cron.hourly/unmarked; ln -s /nowhere /etc/cron.hourly/broken
    printf '#!/bin/sh\n' >/etc/cron.daily/orphan; chmod +x /etc/cron.daily/orphan
"#;

/// The 28th of March 2027 is a Sunday.
const SCHEDULES: &str = r#"
    at skipped-fixed '30 2 * * *'; at skipped-wild '*/5 2 * * *'; at after-change '1 3 * * *'; at later '0 12 * * *'
    at either-day '59 1 1 * sun'; at both-days '59 1 */2 * sun'; at neither-day '59 1 1 * mon'; at seven '59 1 * MAR 7'
    at names '59 1 * jan-mar SAT,sun'; at full-name '59 1 * * sunday'; at short-name '59 1 * * su'; at nth '59 1 * * 0#2'
    at february '0 0 30 2 *'; at backwards '* 22-3 * * *'; at to-sunday '* * * * fri-sun'; at lone-step '0/1 * * * *'
    at zero-step '*/0 * * * *'; at large-step '59-59/90 1 * * *'; at padded '059 01 * * *'; at last '* * L * *'
    at sixth '* * * * * *'; at comma '59, 1 * * *'; at random '59~59 1 * * *'
    printf 'CRON_TZ=Asia/Tokyo\n59 1 * * * root touch /mnt/ran/zoned\n' >zoned
"#;

#[test]
fn the_jobs_that_cron_runs_are_those_that_are_due_and_not_ignored() {
    enter();
    sh(&format!("{HELPERS}{SCHEDULES}{FILES}"));
    let cron = Cron::start();
    wait_until("cron", || fs::exists("/mnt/rounds").unwrap());
    let result = cron.list(Some(START));
    let expected = marks(&result, |job| job["next_at"].as_str().is_some_and(|time| time <= END));
    assert_eq!(cron.ran_with(&expected), expected);
    let not_due =
        marks(&result, |job| job["ignored_because"].is_null()).difference(&expected).cloned().collect::<Vec<_>>();
    assert_eq!(not_due, ["both-days", "later", "neither-day", "skipped-wild"]);
    assert_eq!(row(&result, "source", "/etc/cron.d/skipped-fixed")["next_at"], "2027-03-28T01:00:00Z");
    assert_says(&result, "warning", &[("zoned", "ignores CRON_TZ")]);
    assert_says(
        &result,
        "ignored_because",
        &[
            ("with.dot", "name has a dot"),
            ("shared", "mode is 0664"),
            ("strangers", "owner is u1"),
            ("linked", "hard link"),
            ("by-strangers-link", "link that root does not own"),
            ("dangling", "leads nowhere"),
            ("unended", "line 1 has no newline"),
            ("blank-crlf", "CRLF"),
            ("bom", "byte order mark"),
            ("bad-later", "line 2 has a bad minute, so cron drops the whole file"),
            ("no-user", "lacks the user field"),
            ("unknown-user", "no account's name"),
            ("empty-variable", "sets a variable to nothing"),
            ("february", "never comes"),
            ("ghost", "no account"),
            ("u3", "must be 0600"),
            ("u7", "account has expired"),
            ("u8", "password has expired"),
            ("daemon", "only in /var/spool/cron/crontabs"),
            ("hourly.sh", "name has a dot"),
            ("unmarked", "not executable"),
            ("orphan", "no job of cron or anacron runs this directory"),
        ],
    );
}

const COMMANDS: &str = r#"
    run() { printf '%b* * * * * %s %s && touch /mnt/ran/%s\n' "${4-}" "${3-root}" "$2" "$1" >"/etc/cron.d/$1"; }
    program() { printf "$2" >"/mnt/bin/$1"; chmod "${3-755}" "/mnt/bin/$1"; }
    mkdir /mnt/bin; mkdir -m 700 /mnt/closed
    program good '#!/bin/sh\n'; program bare 'true\n'; program unmarked '#!/bin/sh\n' 644; program private '#!/bin/sh\n' 700
    program crlf '#!/bin/sh\r\n'; program foreign '#!/opt/none\n'
    for name in good bare unmarked crlf foreign missing; do run $name /mnt/bin/$name; done; run private /mnt/bin/private u1
    run percent 'date +%F'; run escaped 'date +\%F'; run off-path good; run on-path good root 'PATH=/mnt/bin:/usr/bin\n'
    run unexpanded 'ls' root 'PATH=$PATH:/mnt/bin\n'; run no-shell true root 'SHELL=/bin/none\n'; run sourced 'source /dev/null'
    run relative 'cd /mnt/bin && ./good'; run no-directory 'cd /mnt/none'; run from-home bin/good u1
    run logged 'true >>/mnt/new.log 2>&1'; run no-log 'true >/mnt/none/log'; run closed-log 'true >/mnt/closed/log' u1
    run spaced $' \t echo \xc3\xa9\t\\\\n --password=secret >/dev/null'
    run no-script 'sh /mnt/bin/missing'; run guarded '{ test -x /mnt/none || true; }'
    printf '* * * * * root touch /mnt/ran/windows\r\n' >windows
    script hourly; script headless; sed -i 1d /etc/cron.hourly/headless
"#;

#[test]
fn the_jobs_that_fail_are_those_with_a_warning_and_the_journal_has_their_last_run() {
    enter();
    sh(&format!("{HELPERS}{COMMANDS} at later '0 12 * * *'"));
    // Left to its default, it would switch the machine's auditing on.
    sh("mkdir -p /run/systemd/journald.conf.d; printf '[Journal]\\nAudit=\\n' >/run/systemd/journald.conf.d/test.conf");
    let _journald = Process::spawn(&mut Command::new("/lib/systemd/systemd-journald"));
    wait_until("journald", || fs::exists("/dev/log").unwrap());
    let cron = Cron::start();
    wait_until("cron", || fs::exists("/mnt/rounds").unwrap());
    let result = cron.list(None);
    assert_eq!(marks(&result, |job| !job["ignored_because"].is_null()), BTreeSet::new());
    let expected = marks(&result, |job| job["warning"].is_null() && job["schedule"] != "0 12 * * *");
    assert_eq!(cron.ran_with(&expected), expected);
    assert_says(
        &result,
        "warning",
        &[
            ("percent", "first %"),
            ("missing", "/mnt/bin/missing: it does not exist"),
            ("private", "0700 root:root gives others ---"),
            ("off-path", "not in cron's PATH"),
            ("unexpanded", "expands no $"),
            ("crlf", "#! line ends in a carriage return"),
            ("windows", "command ends in a carriage return"),
            ("closed-log", "output cannot be written"),
        ],
    );

    let result = cron.list(None);
    assert_eq!(marks(&result, |job| job["last_at"].is_null()), ["later".to_owned()].into());
    assert_unavailable(&result, "last_at", "has no run of them");
    let logged =
        sh("date -u +%FT%TZ -d @$(journalctl -q -o json --grep 'CMD.*run-parts' | jq -r '.__REALTIME_TIMESTAMP[:-6]')");
    assert_eq!(row(&result, "source", "/etc/cron.hourly/hourly")["last_at"], logged);
}

#[test]
fn anacron_runs_the_jobs_that_are_due_and_takes_over_the_daily_scripts() {
    enter();
    sh(&format!(
        r#"{HELPERS} cd /mnt; mkdir sbin sbin-work /var/spool/anacron
        mount -t overlay -o lowerdir=/usr/sbin,upperdir=sbin,workdir=sbin-work overlay /usr/sbin; cp cron/usr/sbin/anacron /usr/sbin
        mkdir units; cp $(find cron/ -name anacron.timer) units; mount --bind units /usr/lib/systemd/system
        echo '25 6 * * * root test -x /usr/sbin/anacron || {{ cd / && run-parts --report /etc/cron.daily; }}' >>/etc/crontab
        cp cron/etc/cron.d/anacron /etc/cron.d
        script daily; mv /etc/cron.hourly/daily /etc/cron.daily
        stamp() {{ env -u TZ date -d "$2" +%Y%m%d >/var/spool/anacron/$1; }}
        {{ echo '1 5 cron.daily run-parts --report /etc/cron.daily'; echo 'soon 0 wrong touch /mnt/ran/wrong'
          for job in '7 0 fresh' '7 0 stale' '7 0 new' '7 0 future' '@monthly 0 this-month' '@monthly 0 long-ago'; do
              echo "$job touch /mnt/ran/${{job##* }}"
          done; }} >/etc/anacrontab
        stamp fresh '3 days ago'; stamp stale '8 days ago'; stamp future '9 days'; stamp this-month today; stamp long-ago '40 days ago'"#
    ));
    let cron = Cron::start();
    wait_until("cron", || fs::exists("/mnt/rounds").unwrap());
    let before = cron.list(None);
    let tomorrow = sh("date -u -d '25 hours' +%FT%TZ");
    let mut expected = marks(&before, |job| job["next_at"].as_str().is_some_and(|time| *time < *tomorrow));
    let daily = row(&before, "source", "/etc/cron.daily/daily");
    assert_fields(daily, json!({"schedule": "anacron: daily", "last_at": null, "ignored_because": null}));
    assert!(daily["next_at"].as_str().unwrap().ends_with(":35:00Z"), "{daily}");
    expected.insert("daily".into());
    sh("env -u TZ anacron -d -n");
    assert_eq!(ran(), expected);
    let stamped = sh("date -u -r /var/spool/anacron/cron.daily +%FT%TZ");
    assert_eq!(row(&cron.list(None), "source", "/etc/cron.daily/daily")["last_at"], stamped);

    sh("mkdir -p /run/systemd/system");
    assert_says(&cron.list(None), "ignored_because", &[("daily", "anacron.timer is not enabled")]);
}
