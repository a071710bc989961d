//! The HTTP transport, request by request. The official SDKs and conformance suite are in integration/clients.

use std::io::Write;

use crate::support::*;

const MODERN: &str = "2026-07-28";

fn request(method: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": "a", "method": method})
}

fn modern(mut request: Value, version: &str) -> Value {
    request["params"]["_meta"] =
        json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}});
    request
}

#[track_caller]
fn assert_error(response: Response, status: u16, code: i32) -> Value {
    assert_eq!((response.status, &response.json()["error"]["code"]), (status, &json!(code)), "{}", response.body);
    response.json()
}

#[test]
fn a_bare_curl_needs_no_handshake() {
    let daemon = Daemon::start(&[]);
    let listing = sh_json(&format!(
        "curl -sS --noproxy '*' -H 'Authorization: Bearer {TOKEN}' -H 'Content-Type: application/json' \
         -H 'Accept: application/json, text/event-stream' -d '{}' {}",
        request("tools/list"),
        daemon.url()
    ));
    assert_eq!(listing["result"], json!({"tools": *TOOLS}));
    for tool in TOOLS.iter() {
        assert_fields(&tool["annotations"], json!({"readOnlyHint": true, "destructiveHint": false}));
    }
}

#[test]
fn each_legacy_revision_is_echoed_and_any_other_gets_the_newest_of_them() {
    let daemon = Daemon::start(&[]);
    for asked in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN, "1999"] {
        let mut initialize = request("initialize");
        initialize["params"] = json!({"protocolVersion": asked, "_meta": {"progressToken": 1}});
        let response = daemon.post(&[], &initialize);
        let expected = if asked.starts_with("202") && asked != MODERN { asked } else { "2025-11-25" };
        assert_fields(&response.json()["result"], json!({"protocolVersion": expected, "resultType": null}));
        assert_contains(response.json()["result"]["instructions"].to_string(), "unavailable");
        assert!(!response.headers.contains_key("mcp-session-id"));
        assert_eq!(daemon.post(&[("mcp-protocol-version", expected)], &request("ping")).json()["result"], json!({}));
    }
}

#[test]
fn a_modern_request_is_checked_in_the_protocols_order() {
    let daemon = Daemon::start(&[]);
    let call = modern(call_request("get_process", json!({})), MODERN);
    let headers =
        |version, method, name| [("mcp-protocol-version", version), ("mcp-method", method), ("mcp-name", name)];
    for name in ["get_process", "=?base64?Z2V0X3Byb2Nlc3M=?="] {
        let result = daemon.post(&headers(MODERN, "tools/call", name), &call).json()["result"].take();
        assert_fields(&result, json!({"resultType": "complete", "isError": true, "structuredContent": null}));
    }
    assert_error(daemon.post(&headers(MODERN, "", ""), &request("tools/list")), 400, -32602);
    assert_error(daemon.post(&headers("", "tools/call", "get_process"), &call), 400, -32020);
    assert_error(daemon.post(&headers(MODERN, "tools/list", "get_process"), &call), 400, -32020);
    assert_error(daemon.post(&headers(MODERN, "tools/call", ""), &call), 400, -32020);
    let future = assert_error(
        daemon.post(&headers("2099-01-01", "", ""), &modern(request("tools/list"), "2099-01-01")),
        400,
        -32022,
    );
    assert_eq!(future["error"]["data"]["supported"].as_array().unwrap().len(), 5);
    assert_error(daemon.post(&headers(MODERN, "initialize", ""), &modern(request("initialize"), MODERN)), 404, -32601);
    assert_eq!(
        assert_error(daemon.request("POST", "/mcp", &headers(MODERN, "", ""), "{"), 400, -32700).get("id"),
        None
    );
}

#[test]
fn bad_messages_get_protocol_errors_and_bad_arguments_get_advice() {
    let daemon = Daemon::start(&[]);
    for body in ["{", "", &"[".repeat(100_000), &("[".repeat(200) + &"]".repeat(200))] {
        assert_eq!(assert_error(daemon.request("POST", "/mcp", &[], body), 400, -32700).get("id"), Some(&Value::Null));
    }
    for message in [
        json!(7),
        json!([]),
        json!({"id": 1, "method": "ping"}),
        json!({"jsonrpc": "2.0", "id": null, "method": "ping"}),
    ] {
        assert_error(daemon.post(&[], &message), 400, -32600);
    }
    assert_eq!(assert_error(daemon.post(&[], &request("resources/list")), 200, -32601)["id"], "a");
    assert_error(daemon.post(&[("mcp-protocol-version", "1999")], &request("ping")), 400, -32022);
    assert_error(daemon.post(&[], &call_request("system_info", json!([]))), 200, -32602);
    assert_contains(
        assert_error(daemon.post(&[], &call_request("list_mount", json!({}))), 200, -32602).to_string(),
        "`list_mounts`?",
    );
    assert_contains(daemon.call_error("list_mounts", json!({"limt": 1})), "did you mean `limit`?");
    assert_contains(daemon.call_error("list_mounts", json!({"sort": "-used"})), "did you mean `used_bytes`?");
    assert_eq!(daemon.request("POST", "/mcp", &[], &format!("\u{feff}{}\r\n", request("ping"))).status, 200);
}

#[test]
fn notifications_are_accepted_and_batches_belong_to_one_revision() {
    let daemon = Daemon::start(&[]);
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/anything"});
    for message in [notification.clone(), json!([notification]), json!({"jsonrpc": "2.0", "id": 1, "result": {}})] {
        let response = daemon.post(&[], &message);
        assert_eq!((response.status, response.body.as_str()), (202, ""));
    }
    let batch = json!([request("ping"), notification, call_request("memory_info", json!({})), 5]);
    let replies = daemon.post(&[], &batch).json();
    assert_eq!(
        replies.as_array().unwrap().iter().map(|reply| reply["id"].clone()).collect::<Value>(),
        json!(["a", 1, null])
    );
    assert_error(daemon.post(&[("mcp-protocol-version", "2025-06-18")], &batch), 400, -32600);
    assert_error(daemon.post(&[], &json!([request("initialize")])), 400, -32600);
    assert_error(daemon.post(&[], &json!(vec![request("ping"); 33])), 400, -32600);
}

#[test]
fn only_the_token_opens_mcp_and_healthz_needs_none() {
    let daemon = Daemon::spawn(
        fleetmind().args(["--port", "0"]).envs([("FLEETMIND_TOKEN", TOKEN), ("FLEETMIND_PREVIOUS_TOKEN", "old")]),
    );
    let status = |authorization: &str| daemon.post(&[("authorization", authorization)], &request("ping")).status;
    for wrong in ["", "Bearer", "Bearer wrong", TOKEN, &format!("Basic {TOKEN}"), &format!("Bearer {TOKEN}x")] {
        assert_eq!(status(wrong), 401, "{wrong}");
    }
    assert_eq!([status("Bearer old"), status(&format!("bearer  {TOKEN}"))], [200, 200]);
    let in_query = daemon.request("POST", &format!("/mcp?access_token={TOKEN}"), &[("authorization", "")], "{}");
    assert_eq!((in_query.status, in_query.headers["www-authenticate"].to_str().unwrap()), (401, "Bearer"));
    assert_eq!(daemon.request("GET", "/healthz", &[("authorization", "")], "").status, 200);
}

#[test]
fn other_methods_types_and_sizes_are_refused() {
    let daemon = Daemon::start(&[]);
    for method in ["GET", "DELETE"] {
        let response = daemon.request(method, "/mcp", &[], "");
        assert_eq!((response.status, response.headers["allow"].to_str().unwrap()), (405, "POST"));
    }
    let typed = |content_type| daemon.post(&[("content-type", content_type)], &request("ping")).status;
    assert_eq!([typed("text/plain"), typed("Application/JSON; charset=utf-8")], [415, 200]);
    let padded =
        |length: usize| format!("{}{}", request("ping"), " ".repeat(length - request("ping").to_string().len()));
    assert_eq!(daemon.request("POST", "/mcp", &[], &padded(1 << 20)).status, 200);
    assert_eq!(daemon.request("POST", "/mcp", &[], &padded((1 << 20) + 1)).status, 413);

    let mut chunked = daemon.connect();
    chunked.send_head("transfer-encoding: chunked");
    write!(chunked.0, "100001\r\n{}\r\n0\r\n\r\n", padded(0x10_0001)).unwrap();
    assert_contains(chunked.reply(), "413 Payload Too Large");
}

#[test]
fn origins_and_hosts_are_checked_before_the_token() {
    let daemon =
        Daemon::start(&["--allow-origin", "https://ops.example.org,https://b.example", "--allow-host", "node.example"]);
    let status = |headers: &[(&str, &str)]| daemon.post(headers, &request("ping")).status;
    let port = daemon.address.rsplit(':').next().unwrap();
    for own in ["127.0.0.1", "localhost", "node.example", &sh("uname -n")] {
        assert_eq!(
            status(&[("origin", &format!("http://{own}:{port}")), ("host", &format!("{own}:{port}"))]),
            200,
            "{own}"
        );
    }
    let forged = format!("evil.example:{port}");
    assert_eq!(status(&[("origin", &format!("http://{forged}")), ("host", &forged)]), 403);
    assert_eq!(status(&[("host", &forged)]), 403);
    assert_eq!(status(&[("origin", "https://evil.example"), ("authorization", "")]), 403);

    let listed = [("origin", "https://b.example")];
    assert_eq!(daemon.post(&listed, &request("ping")).headers["access-control-allow-origin"], "https://b.example");
    assert_eq!(daemon.request("OPTIONS", "/mcp", &[listed[0], ("authorization", "")], "").status, 204);
}

#[test]
fn the_core_tools_are_listed_on_request_and_the_others_still_answer() {
    let (usual, small) = (Daemon::start(&[]), Daemon::start(&["--tools", "core"]));
    let core = core_tools(&usual);
    assert!(core.len() <= 20 && ["host_overview", "fleet_query"].iter().all(|name| core.contains(&name.to_string())));
    assert_eq!(listed_tools(&small, "/mcp"), core);
    assert_eq!(listed_tools(&small, "/mcp?tools=all").len(), TOOLS.len());
    assert!(!core.contains(&"cpu_info".into()) && small.call("cpu_info", json!({})).is_object());
    assert_eq!(usual.request("POST", "/mcp?tools=cor", &[], "{}").status, 400);

    for flags in [&["mcp"][..], &["mcp", "--url", &usual.url()]] {
        let mut session = Session::of(fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(flags).args(["--tools", "core"]));
        session.send(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string());
        assert_eq!(session.reply()["result"]["tools"].as_array().unwrap().len(), core.len());
    }
}
