//! What the daemon does for the console. The console itself is tested in a browser, in integration/console.

use crate::support::*;

const NO_TOKEN: (&str, &str) = ("authorization", "");

#[test]
fn the_files_need_no_token_and_come_with_the_policy() {
    let daemon = Daemon::start(&[]);
    for (path, media_type) in
        [("/", "text/html"), ("/ui", "text/html"), ("/ui/main.js", "text/javascript"), ("/ui/css/base.css", "text/css")]
    {
        let response = daemon.request("GET", path, &[NO_TOKEN], "");
        let header = |name| response.headers[name].to_str().unwrap();
        assert_eq!(response.status, 200, "{path}");
        assert_contains(header("content-type"), media_type);
        assert_contains(header("content-security-policy"), "default-src 'none'; script-src 'self';");
        assert_eq!(daemon.request("GET", path, &[("if-none-match", header("etag"))], "").status, 304);
        assert_eq!(daemon.request("GET", path, &[("if-none-match", "\"older\"")], "").body, response.body);
    }
}

#[test]
fn nothing_else_is_served_there() {
    let daemon = Daemon::start(&[]);
    for path in ["/ui/nothing.js", "/ui/css", "/ui/../Cargo.toml", "/ui/..%2fintegration/clients/lib/serve.js"] {
        assert_eq!(daemon.request("GET", path, &[], "").status, 404, "{path}");
    }
    assert_eq!(daemon.request("POST", "/ui/", &[], "{}").status, 405);
    assert_eq!(daemon.request("GET", "/ui/", &[("host", "rebound.example")], "").status, 403);
    assert_eq!(daemon.request("GET", "/fleet/events", &[NO_TOKEN], "").status, 401);
}

#[test]
fn a_sign_in_link_has_the_client_token_in_its_fragment() {
    let token = |flags: &[&str]| succeeds(fleetmind().env("FLEETMIND_TOKEN", TOKEN).arg("token").args(flags));
    let client = token(&["--client"]);
    for (flags, page) in [
        (&["--url"][..], "http://127.0.0.1:8765/ui/"),
        (&["--url", "--bind", "::", "--port", "9000"], "http://[::1]:9000/ui/"),
        (&["--url", "node1:9000"], "https://node1:9000/ui/"),
        (&["--url", "--bind", "192.0.2.10"], "https://192.0.2.10:8765/ui/"),
        (&["--url", "node1:9000", "--allow-plain-http"], "http://node1:9000/ui/"),
        (&["--url", "https://ops.example.org/fleetmind/ui/"], "https://ops.example.org/fleetmind/ui/"),
    ] {
        assert_eq!(token(flags), format!("{page}#token={client}"));
    }
    assert_contains(fails(fleetmind().args(["token", "--url", "ftp://node1"])), "write a URL");
}
