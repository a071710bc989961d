use std::collections::HashMap;
use std::fs::File;
use std::process::Command;
use std::sync::LazyLock;

use jsonschema::Validator;
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_fleetmind");
pub const NOBODY: u32 = 65534;

/// With none of the settings of whoever runs the tests.
pub fn isolated(mut command: Command) -> Command {
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("FLEETMIND_CONFIG", "/dev/null");
    // Many tests call every tool on this machine, whose listeners are not theirs to connect to.
    command.env("FLEETMIND_NO_LOCAL_HANDSHAKES", "true");
    command.env("FLEETMIND_HELPER_SOCKET", "/nonexistent/helper");
    command
}

pub fn fleetmind() -> Command {
    isolated(Command::new(BINARY))
}

/// The binary is passed as a descriptor, since its directory may be closed to that user.
pub fn unprivileged() -> Command {
    super::require_root();
    let mut command = isolated(Command::new("setpriv"));
    command.args([&format!("--reuid={NOBODY}"), &format!("--regid={NOBODY}"), "--clear-groups", "/proc/self/fd/0"]);
    command.stdin(File::open(BINARY).unwrap());
    command
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/setup installs it"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

/// The one line that a failure prints.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{command:?}: {message}");
    assert!(output.stdout.is_empty());
    message
}

pub static TOOLS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let listing: Value = serde_json::from_str(&succeeds(fleetmind().args(["tools", "--output", "json"]))).unwrap();
    listing["tools"].as_array().unwrap().clone()
});

pub fn table_tools() -> impl Iterator<Item = &'static str> {
    let is_table = |tool: &&Value| tool["inputSchema"]["properties"].get("where").is_some();
    TOOLS.iter().filter(is_table).map(|tool| tool["name"].as_str().unwrap())
}

/// Every result that any test sees is held against its schema and its size budget.
#[track_caller]
pub fn checked(tool: &str, arguments: &Value, json: &str) -> Value {
    static VALIDATORS: LazyLock<HashMap<&str, Validator>> = LazyLock::new(|| {
        let validator = |tool: &Value| jsonschema::validator_for(&tool["outputSchema"]).unwrap();
        TOOLS.iter().map(|tool| (tool["name"].as_str().unwrap(), validator(tool))).collect()
    });
    let result: Value = serde_json::from_str(json).unwrap();
    if let Err(error) = VALIDATORS[tool].validate(&result) {
        panic!("{tool} broke its schema at {}: {error}", error.instance_path());
    }
    let kinds = ["absent", "denied", "forbidden", "stuck", "timeout", "truncated", "malformed", "failed"];
    for gap in result["unavailable"].as_array().into_iter().flatten() {
        assert!(kinds.iter().any(|kind| gap["kind"] == *kind), "{tool} has a gap of no known kind: {gap}");
    }
    let has_limit = arguments.get("limit").or(arguments.get("lines")).is_some();
    assert!(result.to_string().len() <= if has_limit { 512 * 1024 } else { 10_000 }, "{tool} is over budget");
    // From another node, each of its calls also has that node's name.
    let most = if arguments.get("node").is_some() { 4096 } else { 4000 };
    assert!(tool != "host_overview" || result.to_string().len() <= most, "the overview is over 4 KB: {result}");
    result
}

#[track_caller]
pub fn call_with(mut command: Command, tool: &str, arguments: Value) -> Value {
    checked(tool, &arguments, &succeeds(command.args(["call", tool, &arguments.to_string()])))
}

/// On the live machine.
#[track_caller]
pub fn call(tool: &str, arguments: Value) -> Value {
    call_with(fleetmind(), tool, arguments)
}

/// The check modules that look at the host, in the registry's order.
pub fn host_modules() -> Vec<String> {
    let explained: Value = serde_json::from_str(&succeeds(fleetmind().args(["explain", "--output", "json"]))).unwrap();
    let of_host = explained["modules"].as_array().unwrap().iter().filter(|module| module["kind"] == "host");
    of_host.map(|module| module["module"].as_str().unwrap().to_owned()).collect()
}
