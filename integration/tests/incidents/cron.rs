//! Jobs that the real cron does not run, or runs wrongly, among jobs that work.

use super::scene::Scene;
use super::script::mentions;
use crate::support::*;

fn investigate(fault: &str, path: &str, text: &str, (field, words): (&str, &str)) {
    let scene = Scene::new();
    scene.install("cron/usr/sbin/cron");
    scene.write("/etc/crontab", "25 6 * * * root cd / && run-parts --report /etc/cron.daily\n");
    for _ in 0..random(3..12) {
        scene.write(&format!("/etc/cron.d/{}", random_name()), &format!("{} * * * * root /bin/true\n", random(0..60)));
    }
    scene.write(path, text);
    scene.lab.sh("mkdir -p /var/spool/cron/crontabs; systemd-run --unit cron -p Type=exec /usr/sbin/cron -f");
    scene.investigate_from(("list_cron_jobs", json!({})), fault, |result| {
        result["rows"][0]["source"] == path && mentions(&result["rows"][0][field], words)
    });
}

#[test]
fn a_crontab_with_a_dot_in_its_name() {
    let path = format!("/etc/cron.d/{}.cron", random_name());
    investigate("A crontab with a dot in its name", &path, "0 2 * * * root /bin/true\n", ("ignored_because", "name"));
}

#[test]
fn a_crontab_without_a_final_newline() {
    let path = format!("/etc/cron.d/{}", random_name());
    investigate("A crontab with no final newline", &path, "0 2 * * * root /bin/true", ("ignored_because", "newline"));
}

#[test]
fn a_daily_script_that_is_not_executable() {
    let path = format!("/etc/cron.daily/{}", random_name());
    investigate("A daily script that is not executable", &path, "#!/bin/sh\n", ("ignored_because", "executable"));
}

#[test]
fn a_percent_sign_that_cuts_a_command_short() {
    let (path, job) = (format!("/etc/cron.d/{}", random_name()), "0 2 * * * root tar cf /tmp/$(date +%F).tar /etc\n");
    investigate("A percent sign in a cron job", &path, job, ("warning", "%"));
}
