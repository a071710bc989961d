//! What the fuzzer runs: each takes any bytes, and panics only on a bug. The tests run them on their seeds.
#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use actix::SystemRunner;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::answer::{Gap, Outcome, Table, budget};
use crate::checks::{DaemonUser, Labels, Validator};
use crate::config::settings::Settings;
use crate::config::{ConfigFile, Scope};
use crate::fleet::start::{Identity, Linking, start};
use crate::host::Machine;
use crate::query::{Merger, Plan, Query, Rows};
use crate::server::audit::{AuditLog, Caller};
use crate::server::mcp::{self, Dispatcher};
use crate::server::toolbox::{PeerQuestion, Toolbox, answer_peer};
use crate::text::{redact, sql};
use crate::tools;
use crate::workers::Workers;

/// A lone node on a host that has no files.
struct FuzzedNode {
    system: SystemRunner,
    dispatcher: Dispatcher,
    root: TempDir,
}

thread_local! {
    static NODE: &'static FuzzedNode = Box::leak(Box::new(FuzzedNode::start()));
}

impl FuzzedNode {
    fn start() -> Self {
        let system = actix::System::new();
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("dev")).unwrap();
        let dispatcher = system.block_on(async {
            let settings = <Settings as clap::Parser>::parse_from(["--node-name=fuzzed"]);
            let (machine, identity) =
                (Machine::open(Some(root.path())).unwrap(), Identity::ephemeral(String::new()).unwrap());
            let fleet = start(identity, &settings.fleet, &machine, Linking::Alone, tools::names()).unwrap();
            let (workers, config_file) = (Workers::start(machine, settings.calls.call_timeout), settings.config_file);
            Dispatcher::new(
                Toolbox::new(tools::registry(), workers, config_file, AuditLog::default(), fleet),
                settings.serving.tools,
            )
        });
        Self { system, dispatcher, root }
    }

    fn validate(&self, config: &[u8]) {
        let path = self.root.path().join("config.yml");
        write_settled(&path, config);
        for scope in [Scope::ThisHost, Scope::AnyHost] {
            let (daemon_user, labels, table_query) = (DaemonUser::Unknown, Labels::new(), tools::check_table_query);
            Validator { scope, daemon_user, labels, table_query }.validate(&ConfigFile::new(Some(path.clone()), None));
        }
    }
}

/// Writes the file with an old modification time, since the config's reader waits for a file that has just changed.
fn write_settled(path: &Path, bytes: &[u8]) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

/// Every field of a row has the same value, of one type or another.
struct AssortedRows;

impl Rows for AssortedRows {
    fn count(&self) -> usize {
        7
    }

    fn cell(&self, row: usize, _: usize) -> Option<Value> {
        json!([-1, u64::MAX, 0.5, "text", "2026-01-01T00:00:00Z", ["a", 1]]).get(row).cloned()
    }

    fn gaps(&self) -> Vec<Gap> {
        Vec::new()
    }
}

fn with_plan(query: &Value, then: impl FnOnce(&Plan)) {
    let tool = tools::find(tools::registry(), "list_processes").unwrap();
    let Ok(query) = serde_json::from_value::<Query>(query.clone()) else { return };
    let call = tool.parse(&tool.conform(Default::default()).unwrap(), Timestamp::UNIX_EPOCH).unwrap();
    if let Ok(plan) = Plan::across_nodes(call.merge_schema(&query).unwrap(), &query, Timestamp::UNIX_EPOCH) {
        then(&plan);
    }
}

fn fits_the_budget((table, gaps): (Table, Vec<Gap>)) -> bool {
    budget::json_bytes(&Outcome { table: Some(table), gaps, ..Outcome::default() }) <= budget::BYTES_WITHOUT_LIMIT
}

pub fn conditions(bytes: &[u8]) {
    let conditions = json!({"where": Vec::from_iter(String::from_utf8_lossy(bytes).lines())});
    with_plan(&conditions, |plan| assert!(fits_the_budget(plan.run_reserving(&AssortedRows, 0).unwrap())));
}

pub fn json_rpc(bytes: &[u8]) {
    let (node, caller) = (NODE.with(|node| *node), Caller::local("fuzzer"));
    if let Some(reply) = node.system.block_on(node.dispatcher.dispatch(mcp::parse(bytes), None, &caller, None)) {
        serde_json::from_slice::<Value>(&reply.body).unwrap();
    }
}

pub fn kernel_log(bytes: &[u8]) {
    let (node, caller) = (NODE.with(|node| *node), Caller::local("fuzzer"));
    fs::write(node.root.path().join("dev/kmsg"), bytes).unwrap();
    let arguments = serde_json::from_value(json!({"summarize": bytes.len().is_multiple_of(2)})).unwrap();
    let result = node.system.block_on(node.dispatcher.toolbox().call(&caller, "read_dmesg", arguments, None));
    assert!(result.unwrap().get().len() <= budget::BYTES_WITHOUT_LIMIT);
}

/// Tries the bytes as a log file, which may be compressed or a container's.
pub fn log_file(bytes: &[u8]) {
    let (node, caller) = (NODE.with(|node| *node), Caller::local("fuzzer"));
    crate::host::readable::set_rules(Default::default(), Default::default());
    fs::create_dir_all(node.root.path().join("var/log")).unwrap();
    fs::write(node.root.path().join("var/log/syslog"), bytes).unwrap();
    for mut arguments in [json!({}), json!({"summarize": true}), json!({"since": "2026-01-31", "match": "fail"})] {
        arguments["path"] = "/var/log/syslog".into();
        let arguments = serde_json::from_value(arguments).unwrap();
        let result = node.system.block_on(node.dispatcher.toolbox().call(&caller, "read_log", arguments, None));
        assert!(result.unwrap().get().len() <= budget::BYTES_WITHOUT_LIMIT);
    }
}

/// Tries the bytes as a peer's question, and as a peer's part of a merge.
pub fn peer_calls(bytes: &[u8]) {
    if let Ok(call) = PeerQuestion::parse(bytes) {
        let node = NODE.with(|node| *node);
        node.system.block_on(answer_peer(node.dispatcher.toolbox(), &Caller::local("fuzzer"), call));
    }
    let grouped = json!({"group_by": ["name"], "fields": ["sum(rss_bytes)", "avg(cpu_percent)", "max(started_at)"]});
    for query in [json!({"sort": ["-rss_bytes"]}), grouped] {
        with_plan(&query, |plan| {
            let mut merger = Merger::new(plan);
            for node in ["a", "b"] {
                if let Ok(part) = serde_json::from_slice(bytes) {
                    merger.add(node, part);
                }
            }
            assert!(merger.finish(0).ok().is_none_or(fits_the_budget));
        });
    }
}

/// Tries the bytes as a journal entry, and as the message of each program whose entries become changes.
pub fn journal_events(bytes: &[u8]) {
    let events = |line: &[u8]| {
        let mut parser = crate::host::logs::journal::events::Parser::default();
        parser.feed(line, None, &|uid| uid.to_string());
        parser.found
    };
    events(bytes);
    for identifier in ["login", "sshd", "sudo"] {
        let entry = |uid: &str| {
            json!({
                "__CURSOR": "c", "__REALTIME_TIMESTAMP": "1", "_TRANSPORT": "syslog", "_UID": uid, "_GID": uid,
                "SYSLOG_IDENTIFIER": identifier, "MESSAGE": bytes, "_PID": "70",
            })
        };
        events(entry("0").to_string().as_bytes());
        assert!(events(entry("1000").to_string().as_bytes()).is_empty(), "an ordinary user's line was believed");
    }
}

pub fn config(bytes: &[u8]) {
    NODE.with(|node| node.validate(bytes));
}

pub fn inventory(bytes: &[u8]) {
    NODE.with(|node| {
        write_settled(&node.root.path().join("hosts"), bytes);
        node.validate(b"checks: {ntp: {ansible_inventory: hosts, ansible_groups: [all]}}");
    });
}

pub fn crontab(bytes: &[u8]) {
    crate::host::cron::fuzz_crontab(bytes);
}

pub fn acl(bytes: &[u8]) {
    crate::host::access::fuzz_acl(bytes);
}

/// Tries the bytes as each file of a container runtime.
pub fn containers(bytes: &[u8]) {
    let id = "a".repeat(64);
    let files = [
        format!("var/lib/docker/containers/{id}/config.v2.json"),
        format!("var/lib/containers/storage/overlay-containers/{id}/userdata/state.json"),
        format!("var/lib/containers/storage/overlay-containers/{id}/userdata/config.json"),
        "var/lib/containers/storage/db.sql".into(),
        "var/lib/containers/storage/libpod/bolt_state.db".into(),
        "var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db".into(),
        "etc/containers/storage.conf".into(),
    ];
    call_with_files("list_containers", &files, bytes);
    crate::host::containers::fuzz_databases(bytes);
}

/// Tries the bytes as each kind of config that names a certificate, and as a certificate.
pub fn certificates(bytes: &[u8]) {
    let files = [
        "etc/nginx/nginx.conf",
        "etc/apache2/apache2.conf",
        "etc/haproxy/haproxy.cfg",
        "etc/postfix/main.cf",
        "etc/postgresql/15/main/postgresql.conf",
        "etc/kubernetes/pki/ca.crt",
    ];
    call_with_files("list_certificates", &files, bytes);
}

fn call_with_files(tool: &str, files: &[impl AsRef<Path>], bytes: &[u8]) {
    let (node, caller) = (NODE.with(|node| *node), Caller::local("fuzzer"));
    for path in files.iter().map(|file| node.root.path().join(file)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let result = node.system.block_on(node.dispatcher.toolbox().call(&caller, tool, Default::default(), None));
    assert!(result.unwrap().get().len() <= budget::BYTES_WITHOUT_LIMIT);
}

/// No text before a secret may hide it from redaction.
pub fn redaction(bytes: &[u8]) {
    const SECRET: &str = "Swordfish-7";
    let text = String::from_utf8_lossy(bytes);
    redact::setting(&text);
    redact::text(&text);
    let planted = format!("--password={SECRET}");
    let command = redact::command(text.split('\0').chain([planted.as_str()]));
    assert!(text.contains("Sword") || !command.contains(SECRET), "{command}");
}

/// The first line is the file's path. Its other lines must stay in place, and a secret after them must not get through.
pub fn file_redaction(bytes: &[u8]) {
    let input = String::from_utf8_lossy(bytes);
    let (path, text) = input.split_once('\n').unwrap_or(("", &input));
    let text = format!("{text}\nDB_PASSWORD=swordfish\n");
    let as_config = |text: &str| redact::config(Path::new(path), text);
    for redact in [&as_config as &dyn Fn(&str) -> String, &redact::environment_file] {
        let clean = redact(&text);
        assert_eq!(clean.matches('\n').count(), text.matches('\n').count());
        assert_eq!(redact(&clean), clean);
        assert!(input.contains("sword") || !clean.contains("swordfish"), "{clean}");
    }
}

/// The parsers of the readable set: units, commands, ACLs, and the names and contents that are never read.
pub fn readable_set(bytes: &[u8]) {
    crate::host::readable::parse_for_fuzzing(bytes);
}

/// All that the helper parses. It accepts only what its own client would have sent.
pub fn helper_request(bytes: &[u8]) {
    if let Ok(request) = crate::helper::Request::decode(bytes) {
        assert_eq!(request.encode(), bytes);
    }
}

/// The output of nft and iptables-save, and a packet's way through it.
pub fn firewall(bytes: &[u8]) {
    crate::host::firewall::parse_for_fuzzing(&String::from_utf8_lossy(bytes));
}

/// What other users choose, of all that tells why something is stuck: symbols, statements and locks.
pub fn stuck(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    crate::host::profile::parse_for_fuzzing(bytes);
    crate::host::waits::parse_for_fuzzing(&text);
    for dialect in [sql::Dialect::Postgres, sql::Dialect::Mysql] {
        sql::without_literals(&text, dialect);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise the fuzzer would start from inputs that are refused at once.
    #[test]
    fn the_seeds_of_structured_inputs_are_well_formed() {
        let seeds = |target: &str| {
            let files = fs::read_dir(format!("{}/integration/.fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR")));
            files.unwrap().map(|seed| fs::read_to_string(seed.unwrap().path()).unwrap())
        };
        for seed in seeds("conditions") {
            let mut is_planned = false;
            with_plan(&json!({"where": Vec::from_iter(seed.lines())}), |_| is_planned = true);
            assert!(is_planned, "{seed}");
        }
        for seed in seeds("peer_calls") {
            let is_call = PeerQuestion::parse(seed.as_bytes()).is_ok();
            assert!(
                is_call || seed.contains("matched") && serde_json::from_str::<crate::query::Part>(&seed).is_ok(),
                "{seed}"
            );
        }
    }

    #[test]
    fn each_target_passes_on_its_seeds() {
        macro_rules! run {
            ($($target:ident),*) => {$(
                let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/.fuzz/seeds/", stringify!($target));
                fs::read_dir(seeds).unwrap().for_each(|seed| $target(&fs::read(seed.unwrap().path()).unwrap()));
            )*};
        }
        run!(crontab, acl);
        run!(conditions, json_rpc, kernel_log, peer_calls, config, inventory, redaction, file_redaction);
        run!(readable_set);
        run!(containers, certificates);
        run!(log_file);
        run!(journal_events);
        run!(helper_request, firewall, stuck);
        NODE.with(|node| fs::remove_dir_all(&node.root).unwrap());
    }
}
