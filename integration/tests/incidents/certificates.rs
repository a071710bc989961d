//! Certificates that the real nginx serves.

use super::scene::Scene;
use super::script::has;
use crate::support::*;

const CERTIFICATE: &str = "/etc/nginx/site.pem";

/// It is good for 90 days from `start`.
fn issue(scene: &Scene, start: &str) {
    let path = scene.lab.path(CERTIFICATE);
    sh(&format!(
        "mkdir -p $(dirname {path}); umask 077
         faketime '{start}' openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90 \
           -subj /CN=shop.test -addext subjectAltName=DNS:shop.test -keyout - >{path} 2>/dev/null",
        path = path.display()
    ));
}

/// The lab has a network of its own, so the daemon may connect to its listeners.
fn serving_an_expired_certificate() -> Scene {
    let scene = Scene::new();
    issue(&scene, "100 days ago");
    scene.nginx(&format!(
        "server {{ listen 127.0.0.1:443 ssl; ssl_certificate {CERTIFICATE}; ssl_certificate_key {CERTIFICATE}; }}\n"
    ));
    scene
}

#[test]
fn a_certificate_that_has_expired() {
    let scene = serving_an_expired_certificate();
    scene.investigate_from(("list_certificates", json!({})), "An expired certificate", |result| {
        has(&result["rows"], json!({"path": CERTIFICATE, "problem": "expired"}))
    });
}

#[test]
fn a_renewed_certificate_that_is_not_served() {
    let scene = serving_an_expired_certificate();
    issue(&scene, "1 hour ago");
    scene.investigate_from(("list_certificates", json!({})), "A renewal that was never reloaded", |result| {
        has(&result["rows"], json!({"listener": "127.0.0.1:443", "problem": "stale"}))
    });
}
