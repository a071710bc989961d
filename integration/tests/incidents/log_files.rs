//! Faults that only an application's own log tells of.

use super::scene::Scene;
use super::script::{has, mentions};
use crate::support::*;

fn errors() -> (&'static str, Value) {
    ("read_log", json!({"level": "err", "since": "1h"}))
}

fn request(scene: &Scene, path: &str, status: u16) {
    assert_eq!(sh(&format!("curl -s -o /dev/null -w '%{{http_code}}' http://127.0.0.1{path}")), status.to_string());
    scene.lab.wait_until(&format!("grep -q ' {status} ' /var/log/nginx/access.log"));
}

#[test]
fn a_site_whose_files_the_workers_cannot_reach() {
    let scene = Scene::new();
    let home = format!("/srv/{}", random_name());
    scene.write(&format!("{home}/public/page.html"), "hello");
    scene.nginx(&format!("server {{ listen 127.0.0.1:80; root {home}/public; }}\n"));
    scene.lab.sh(&format!("chmod 700 {home}"));
    request(&scene, "/page.html", 403);
    scene.investigate_from(errors(), "A site that answers 403", |result| {
        has(&result["rows"], json!({"denied_at": home}))
    });
}

#[test]
fn a_socket_that_is_not_where_the_proxy_looks() {
    let scene = Scene::new();
    let (directory, name) = (format!("/run/{}", random_name()), random_name());
    let listen = format!(
        "use IO::Socket::UNIX; mkdir '{directory}'; $s = IO::Socket::UNIX->new(Local => '{directory}/{name}-8.3.sock', Listen => 5)"
    );
    scene.service(&listen, "", "");
    scene.nginx(&format!(
        "server {{ listen 127.0.0.1:80; location / {{ proxy_pass http://unix:{directory}/{name}-8.2.sock; }} }}\n"
    ));
    request(&scene, "/", 502);
    scene.investigate_from(errors(), "A 502 after a socket was renamed", |result| {
        has(&result["rows"], json!({"path": format!("{directory}/{name}-8.3.sock"), "type": "socket"}))
    });
}

#[test]
fn an_error_that_has_been_rotated_and_compressed() {
    let scene = Scene::new();
    let port = random(2000..30_000);
    scene.nginx(&format!("server {{ listen 127.0.0.1:80; location / {{ proxy_pass http://127.0.0.1:{port}; }} }}\n"));
    request(&scene, "/", 502);
    scene.lab.sh("cd /var/log/nginx; mv error.log error.log.2; gzip error.log.2; touch error.log.1; nginx -s reopen");
    scene.investigate_from(errors(), "An error in a compressed generation", |result| {
        mentions(&result["rows"], "Connection refused") && mentions(&result["rows"], &format!("127.0.0.1:{port}"))
    });
}

#[test]
fn a_stack_trace_in_a_log_outside_var_log() {
    let scene = Scene::new();
    let (directory, column) = (format!("/srv/{}", random_name()), random_name());
    let now = scene.lab.sh("date '+%F %T'");
    let chatter = format!("{now},000 INFO served a request\n").repeat(2000);
    let trace = format!(
        "{now},001 ERROR request failed\nTraceback (most recent call last):\n  File \"orders.py\", line 8, in load\n\
         KeyError: '{column}'\n"
    );
    scene.write(&format!("{directory}/app.log"), &format!("{chatter}{trace}{}", chatter.replace(",000", ",002")));
    scene.lab.sh(&format!("chown -R www-data {directory}"));
    scene.service(
        &format!("open $log, '>>', '{directory}/app.log' or die"),
        "",
        "-p User=www-data -p AmbientCapabilities=CAP_DAC_OVERRIDE",
    );
    scene.investigate_from(errors(), "A stack trace in an application's own directory", |result| {
        result["rows"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|row| mentions(row, "request failed") && mentions(row, &column))
    });
}

#[test]
fn a_container_that_exits_at_once() {
    let scene = Scene::new();
    let (name, setting, id) = (random_name(), random_name(), "c4".repeat(32));
    let (directory, now) = (format!("/var/lib/docker/containers/{id}"), scene.lab.sh("date -u +%FT%TZ"));
    let state = json!({"ExitCode": 1, "StartedAt": now, "FinishedAt": now});
    let record = json!({"ID": id, "Name": format!("/{name}"), "State": state, "Config": {"Image": "shop:2"}});
    scene.write(&format!("{directory}/config.v2.json"), &record.to_string());
    scene.write(&format!("{directory}/hostconfig.json"), r#"{"LogConfig": {"Type": "json-file"}}"#);
    let line = json!({"log": format!("fatal: {setting} is not set\n"), "stream": "stderr", "time": now});
    scene.write(&format!("{directory}/{id}-json.log"), &format!("{line}\n"));
    scene.investigate_from(("list_containers", json!({})), "A container that exits at once", |result| {
        has(&result["rows"], json!({"source": name, "message": format!("fatal: {setting} is not set")}))
    });
}
