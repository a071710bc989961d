//! Faults that were made in a config file, or in its mode.

use super::scene::Scene;
use super::script::{has, mentions};
use crate::support::*;

const SITE: &str = "/etc/nginx/conf.d/site.conf";

fn proxy_to(port: u64) -> String {
    format!("server {{\n  listen 127.0.0.1:80;\n  location / {{\n    proxy_pass http://127.0.0.1:{port};\n  }}\n}}\n")
}

/// The site is made after the recorder's first look, since the files that it finds then are stored only bit by bit.
fn with_recorded_site(port: u64) -> Scene {
    let scene = Scene::new();
    scene.let_the_recorder_look();
    scene.nginx(&proxy_to(port));
    scene.let_the_recorder_look();
    scene
}

#[test]
fn a_missing_semicolon_in_an_included_file() {
    let scene = Scene::new();
    let port = random(2000..30_000);
    scene.nginx(&proxy_to(port));
    scene.lab.sh(&format!("sed -i 's/{port};/{port}/' {SITE}; ! systemctl restart nginx"));
    scene.lab.wait_until("journalctl -u nginx | grep -q emerg");
    scene.investigate("A typing mistake in an included config", |result| {
        result["path"] == SITE && mentions(&result["text"], &format!("127.0.0.1:{port}\\n"))
    });
}

#[test]
fn an_edit_that_the_service_has_not_read() {
    let port = random(2000..30_000);
    let scene = with_recorded_site(port);
    scene.lab.wait_until("[ $(( $(date +%s) - $(stat -c %Y /run/nginx.pid) )) -ge 3 ]");
    scene.write(SITE, &proxy_to(port + 1));
    scene.investigate_from(("unit_status", json!({"unit": "nginx"})), "An edit that was never reloaded", |result| {
        mentions(&result["diff"], &format!("+    proxy_pass http://127.0.0.1:{}", port + 1))
    });
}

#[test]
fn an_edit_that_points_at_the_wrong_port() {
    let port = random(2000..30_000);
    let scene = with_recorded_site(port);
    scene.write(SITE, &proxy_to(port + 10));
    scene.lab.sh("systemctl reload nginx");
    scene.investigate_from(("list_changes", json!({})), "An edit that names the wrong port", |result| {
        mentions(&result["diff"], &format!("-    proxy_pass http://127.0.0.1:{port}"))
    });
}

#[test]
fn a_directory_that_a_service_may_no_longer_enter() {
    let scene = Scene::new();
    let directory = format!("/etc/{}", random_name());
    scene.write(&format!("{directory}/conf.d/main.conf"), "workers = 4\n");
    let (name, command) = scene.program(&format!(
        "open $f, '<', '{directory}/conf.d/main.conf' or die qq({directory}/conf.d/main.conf: $!\\n)"
    ));
    scene.lab.sh(&format!("chmod 750 {directory}; systemd-run --unit {name} -p User=www-data {command}"));
    scene.lab.wait_until(&format!("systemctl is-failed {name} && journalctl -u {name} | grep -q denied"));
    scene.investigate("A directory closed to a service's user", |result| {
        has(&result["rows"], json!({"denied_at": directory}))
    });
}

#[test]
fn a_script_that_was_saved_on_windows() {
    let scene = Scene::new();
    let name = random_name();
    let script = format!("/opt/{name}/start.sh");
    scene.write(&script, "#!/bin/sh\r\nexec sleep 900\r\n");
    scene.write(&format!("/etc/systemd/system/{name}.service"), &format!("[Service]\nExecStart={script}\n"));
    scene.lab.sh(&format!("chmod 755 {script}; systemctl daemon-reload; systemctl start {name} || true"));
    scene.lab.wait_until(&format!("systemctl is-failed {name} && journalctl -u {name} | grep -q EXEC"));
    scene.investigate("A script with CRLF line ends", |result| {
        has(&result["rows"], json!({"path": script, "line_ends": "crlf"}))
    });
}

#[test]
fn a_service_that_someone_stopped_and_disabled() {
    let scene = Scene::new();
    scene.nginx(&proxy_to(2000));
    scene.let_the_recorder_look();
    scene.lab.sh("systemctl disable --now nginx");
    scene.investigate_from(("list_changes", json!({})), "A service stopped and disabled", |result| {
        has(&result["rows"], json!({"kind": "unit", "subject": "nginx.service", "after": "disabled"}))
    });
}
