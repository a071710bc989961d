//! A node of the first release, written from docs/wire-protocol.md and sharing no code with the product.

use std::num::NonZeroU32;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::{hmac, pbkdf2};

use super::SNAPSHOTS;
use crate::support::*;

fn host() -> Tree {
    Tree::new()
        .file("proc/sys/kernel/osrelease", "6.1.0")
        .file("proc/modules", "nf_tables 372736 2 nft_ct, Live 0x0\nxfs 2000 0 - Live 0x0\n")
}

/// An object may have more fields. A null means that the field must be absent.
fn fits(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, value)| fits(&actual[name], value)),
        (Value::Array(all), Value::Array(wanted)) => {
            all.len() == wanted.len() && all.iter().zip(wanted).all(|(item, wanted)| fits(item, wanted))
        }
        _ => actual == expected,
    }
}

#[test]
fn each_revisions_messages_in_a_mesh_get_the_replies_that_it_expects() {
    enter_namespaces();
    let host = host();
    let [node] = fleet_of(|_, command| _ = command.args(["--host-root", host.root()]));
    let exchanges: Vec<Value> =
        serde_json::from_slice(&std::fs::read(format!("{SNAPSHOTS}/mesh.json")).unwrap()).unwrap();
    for exchange in exchanges {
        let reply =
            node.request("POST", exchange["route"].as_str().unwrap(), &[], &exchange["request"].to_string()).json();
        assert!(fits(&reply, &exchange["reply"]), "{exchange} got {reply}");
        // The first release takes a call's reply for malformed if it has a second field.
        let is_old_call = exchange["route"] == "/fleet/call" && exchange["request"]["revision"].is_null();
        assert!(!is_old_call || reply.as_object().unwrap().len() == 1, "{reply}");
    }
}

struct OldNode {
    spy: Spy,
    prefix: String,
    seal: hmac::Key,
    sequence: u8,
    last_call: u64,
    unread: Vec<(String, Vec<u8>)>,
}

impl OldNode {
    fn new(spy: Spy) -> Self {
        let (mut master, rounds) = ([0; 32], NonZeroU32::new(600_000).unwrap());
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, b"fleetmind/v1", TOKEN.as_bytes(), &mut master);
        let derive = |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &master), purpose);
        let fleet: String = derive(b"nats subject").as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        let seal = hmac::Key::new(hmac::HMAC_SHA256, derive(b"nats seal").as_ref());
        Self { spy, prefix: format!("fleetmind.{fleet}."), seal, sequence: 0, last_call: 0, unread: Vec::new() }
    }

    fn key(&self, salt: &[u8]) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.seal, salt).as_ref()).unwrap();
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
    }

    fn say(&mut self, to: &str, mut head: Value, body: &str) {
        self.sequence += 1;
        (head["from"], head["sequence"]) = ("old".into(), self.sequence.into());
        let (subject, salt, mut text) =
            (format!("{}{to}", self.prefix), [self.sequence; 16], format!("{head}\n{body}").into_bytes());
        let (key, nonce) = self.key(&salt);
        key.seal_in_place_append_tag(nonce, Aad::from(&subject), &mut text).unwrap();
        self.spy.publish(&[(subject, [&[1], &salt[..], &text].concat())]);
    }

    #[track_caller]
    fn hear(&mut self, to: &str, path: &str) -> (Value, String) {
        self.hear_on(&[to], path)
    }

    /// Replies to the next question, and returns that. A question that is slow to be answered comes again.
    #[track_caller]
    fn answer(&mut self, asker: &str, reply: &Value) -> Value {
        let (id, question) = wait_for("a new question", || {
            let (ask, question) = self.hear_on(&["all", "node.old"], "/call/step/ask/inline_bytes");
            ask["says"]["call"]["id"].as_u64().filter(|id| *id > self.last_call).map(|id| (id, question))
        });
        self.last_call = id;
        let reply = reply.to_string();
        let step = json!({"reply": {"total_bytes": reply.len(), "offset": 0}});
        self.say(asker, json!({"says": {"call": {"id": id, "step": step}}}), &reply);
        serde_json::from_str(&question).unwrap()
    }

    /// The head and body of the next message that says something at this path.
    #[track_caller]
    fn hear_on(&mut self, subjects: &[&str], path: &str) -> (Value, String) {
        wait_for(path, || {
            self.unread.extend(self.spy.take());
            while !self.unread.is_empty() {
                let (subject, mut payload) = self.unread.remove(0);
                let (key, nonce) = self.key(&payload[1..17]);
                let text = key.open_in_place(nonce, Aad::from(&subject), &mut payload[17..]).unwrap();
                let (head, body) = str::from_utf8(text).unwrap().split_once('\n').unwrap();
                let head: Value = serde_json::from_str(head).unwrap();
                let is_heard =
                    head["from"] != "old" && subjects.iter().any(|to| subject == format!("{}{to}", self.prefix));
                if is_heard && head["says"].pointer(path).is_some() {
                    return Some((head, body.to_owned()));
                }
            }
            None
        })
    }
}

#[test]
fn an_old_node_on_nats_is_met_listed_answered_and_asked() {
    let (link, host) = (Link::nats(""), host());
    let Link::Nats(broker) = &link else { unreachable!() };
    let mut old = OldNode::new(broker.spy());
    let [node] = link.fleet(|_, command| _ = command.args(["--host-root", host.root()]));
    let (hail, _) = old.hear("all", "/presence/hail/tools");
    let inbox = format!("node.{}", hail["from"].as_str().unwrap());
    old.hear("watchers", "/presence/pulse/clock");
    let here = json!({"presence": {"here": {"peer": {"node_id": "o", "name": "old"}}}});
    old.say(&inbox, json!({"challenge": "c", "echo": hail["challenge"], "says": here}), "");
    assert_eq!(old.hear("node.old", "/presence/welcome").0["echo"], "c");

    old.say("all", json!({"challenge": "d", "says": {"presence": {"hail": {"tools": ""}}}}), "");
    let expected = json!({"echo": "d", "says": {"presence": {"here": {"gateway": true, "peer": {"name": "a"}}}}});
    assert!(fits(&old.hear("node.old", "/presence/here").0, &expected));
    old.say(&inbox, json!({"says": {"presence": {"list": {"after": ""}}}}), "");
    let page = json!({"after": "", "more": false, "members": [{"node_id": "o", "instance": "old", "status": "alive"}]});
    assert!(fits(&old.hear("node.old", "/presence/page").0["says"]["presence"]["page"], &page));

    let step = |id: &Value, step: Value| json!({"says": {"call": {"id": id, "step": step}}});
    let question = r#"{"tool": "system_info", "timeout_seconds": 30}"#;
    old.say("all", step(&json!(7), json!({"ask": {"inline_bytes": 1, "keep_seconds": 60}})), question);
    let (offer, nothing) = old.hear("node.old", "/call/step/reply");
    old.say(&inbox, step(&json!(7), json!({"pull": {"offset": 0}})), "");
    let (_, reply) = old.hear("node.old", "/call/step/reply");
    assert!(
        nothing.is_empty()
            && fits(&offer, &step(&json!(7), json!({"reply": {"total_bytes": reply.len(), "offset": 0}})))
    );
    assert_contains(&reply, r#""kernel_release":"6.1.0""#);
    assert_eq!(serde_json::from_str::<Value>(&reply).unwrap().as_object().unwrap().len(), 1);

    std::thread::scope(|scope| {
        let answer = scope.spawn(|| node.ask(json!({"tool": "list_dmi", "nodes": "old", "timeout_seconds": 60})));
        let question = old.answer(&inbox, &json!({"result": {"sys_vendor": "Old"}}));
        assert!(fits(&question, &json!({"node_id": "o", "tool": "list_dmi"})));
        assert_eq!(answer.join().unwrap()["results"][0]["result"]["sys_vendor"], "Old");
    });
    // It cannot read a request for findings, which names no tool.
    std::thread::scope(|scope| {
        let timeout = [("x-prometheus-scrape-timeout-seconds", "60")];
        let (node, refusal) = (&node, json!({"error": "it cannot read the question: missing field `tool`"}));
        let scrape = scope.spawn(move || node.request("GET", "/metrics?fleet=true", &timeout, "").body);
        assert!(fits(&old.answer(&inbox, &refusal), &json!({"node_id": "o", "tool": null, "findings": {}})));
        let text = scrape.join().unwrap();
        assert!(
            text.contains(r#"node_up{node="old"} 1"#) && text.contains(r#"findings_known{node="old"} 0"#),
            "{text}"
        );
    });
    // Its own rules give it other rows for these, so its answer is not taken even without a merge.
    for (arguments, is_taken) in [
        (json!({"where": ["name = bash", "size_bytes > 1MB", "version ~ ^5"], "sort": "name"}), true),
        (json!({"where": "version < 10"}), false),
        (json!({"where": "name = libssl*"}), false),
        (json!({"where": "source != glibc"}), false),
        (json!({"sort": "-version"}), false),
        (json!({"fields": "max(version)"}), false),
    ] {
        std::thread::scope(|scope| {
            let call = json!({"tool": "list_packages", "arguments": arguments, "nodes": "old", "timeout_seconds": 60});
            let answer = scope.spawn(|| node.ask(call));
            old.answer(&inbox, &json!({"result": {"rows": []}}));
            let expected =
                if is_taken { json!({"answered": 1}) } else { json!({"missing": [{"kind": "unsupported"}]}) };
            assert!(fits(&answer.join().unwrap(), &expected), "{arguments}");
        });
    }
    // What it merges, or fails to, by its own rules is not taken. The same from this revision is.
    let rows = json!([[[{"number": 1_000_000}, {"text": "old"}], {"node": "old", "name": "tun"}]]);
    let groups = json!([[[{"text": "live"}], {"count": 1, "totals": [{"value": {"number": 1_000_000}, "known": 1}]}]]);
    let (by_size, by_state) = (
        json!({"sort": "-size_bytes", "fields": ["name"]}),
        json!({"group_by": ["state"], "fields": ["sum(size_bytes)"]}),
    );
    let (rows, groups) =
        (json!({"rows": rows, "matched": 1, "total": 1}), json!({"groups": groups, "matched": 1, "total": 1}));
    let left_out =
        json!({"rows": [{"name": "nf_tables"}, {"name": "xfs"}], "missing": [{"node": "old", "kind": "unsupported"}]});
    for (merge, reply, expected) in [
        (&by_size, json!({"result": rows}), &left_out),
        (&by_size, json!({"error": "unknown field"}), &left_out),
        (&by_size, json!({"result": rows, "revision": 3}), &left_out),
        (&by_size, json!({"missing": "later", "kind": "busy", "revision": 2}), &json!({"missing": [{"kind": "busy"}]})),
        (&by_size, json!({"result": rows, "revision": 2}), &json!({"rows": [{}, {}, {"node": "old", "name": "tun"}]})),
        (
            &by_state,
            json!({"result": groups, "revision": 2}),
            &json!({"rows": [{"count": 3, "sum(size_bytes)": 374_737, "nodes": ["a", "old"]}]}),
        ),
    ] {
        std::thread::scope(|scope| {
            let answer =
                scope.spawn(|| node.ask(json!({"tool": "list_kernel_modules", "merge": merge, "timeout_seconds": 60})));
            let question = old.answer(&inbox, &reply);
            assert!(fits(&question, &json!({"revision": 2, "merge": {"query": merge}})));
            let answer = answer.join().unwrap();
            assert!(fits(&answer, expected), "{answer}");
        });
    }

    // It would take `node!=` for a label that it lacks, so a call to all names by id those that are meant.
    let [b, c] = ["b", "c"].map(|name| Daemon::spawn(&mut link.node(name, Some(&node))));
    node.wait_for_alive(4);
    assert_eq!(node.ask(json!({"tool": "list_dmi", "nodes": "node!=old", "timeout_seconds": 60}))["answered"], 3);
    let question: Value = serde_json::from_str(&old.hear("all", "/call/step/ask").1).unwrap();
    assert_eq!(question["nodes"], json!([b, c].map(|node| row(&node.roster(), "self", true)["node_id"].clone())));
    old.say("watchers", json!({"says": {"presence": {"leave": {}}}}), "");
    node.wait_for_status("old", "left");
}
