use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, checked, fleetmind, wait_for};

pub const TOKEN: &str = "a-token-for-the-tests";

pub struct Daemon {
    pub process: Process,
    pub address: String,
    pub banner: String,
    logs: TempDir,
}

pub struct Response {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} with no JSON: {}", self.status, self.body))
    }
}

pub fn call_request(tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

impl Daemon {
    pub fn start(flags: &[&str]) -> Self {
        Self::spawn(fleetmind().env("FLEETMIND_TOKEN", TOKEN).args(["--port", "0"]).args(flags))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let log = logs.path().join("stderr");
        if command.get_envs().all(|(name, _)| name != "FLEETMIND_STATE_DIR") {
            command.env("FLEETMIND_STATE_DIR", logs.path());
        }
        if command.get_args().all(|word| !word.to_string_lossy().starts_with("--history")) {
            command.env("FLEETMIND_NO_HISTORY", "true");
        }
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()));
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines().take(2);
        let banner = lines.map(Result::unwrap).collect::<Vec<_>>().join("\n");
        let address = banner.split_once("://").and_then(|(_, rest)| rest.split_once("/mcp"));
        let (address, _) = address.unwrap_or_else(|| panic!("it did not start: {}", fs::read_to_string(log).unwrap()));
        Self { process, address: address.to_owned(), banner, logs }
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// With the token and the content type, unless `headers` replaces them. An empty value leaves a header out.
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
        let bearer = format!("Bearer {TOKEN}");
        let usual = [("authorization", bearer.as_str()), ("content-type", "application/json")];
        let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(other, _)| !other.eq_ignore_ascii_case(name)));
        let mut request = ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        for (name, value) in usual.chain(headers).filter(|(_, value)| !value.is_empty()) {
            request = request.header(*name, *value);
        }
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let sent = if method == "POST" {
            agent.run(request.body(body).unwrap())
        } else {
            agent.run(request.body(()).unwrap())
        };
        let (head, mut body) = sent.unwrap().into_parts();
        Response { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string().unwrap() }
    }

    pub fn post(&self, headers: &[(&str, &str)], message: &Value) -> Response {
        self.request("POST", "/mcp", headers, &message.to_string())
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        let reply = self.post(&[], &call_request(tool, arguments.clone())).json();
        assert_eq!(reply["result"]["isError"], false, "{reply}");
        let result = checked(tool, &arguments, reply["result"]["content"][0]["text"].as_str().unwrap());
        assert_eq!(result, reply["result"]["structuredContent"]);
        result
    }

    #[track_caller]
    pub fn call_error(&self, tool: &str, arguments: Value) -> String {
        let result = self.post(&[], &call_request(tool, arguments)).json()["result"].take();
        assert_eq!((&result["isError"], result.get("structuredContent")), (&json!(true), None), "{result}");
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    pub fn connect(&self) -> Connection {
        Connection(TcpStream::connect(&self.address).unwrap())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.logs.path().join("stderr")).unwrap()
    }

    /// Waits until there are at least `count` audit lines.
    pub fn audit(&self, count: usize) -> Vec<Value> {
        wait_for("the audit lines", || {
            let lines = self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>();
            let calls: Vec<Value> = lines.into_iter().filter(|line| line["event"] == "tool_call").collect();
            (calls.len() >= count).then_some(calls)
        })
    }

    pub fn threads(&self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.process.pid())).unwrap().count()
    }
}

/// For a test that must send a request now and read its reply later.
pub struct Connection(pub TcpStream);

impl Connection {
    pub fn send_head(&mut self, more: &str) {
        let head = format!("host: localhost\r\nauthorization: Bearer {TOKEN}\r\ncontent-type: application/json");
        self.0
            .write_all(format!("POST /mcp HTTP/1.1\r\n{head}\r\nconnection: close\r\n{more}\r\n\r\n").as_bytes())
            .unwrap();
    }

    pub fn send(&mut self, message: &Value) {
        self.send_head(&format!("content-length: {}", message.to_string().len()));
        self.0.write_all(message.to_string().as_bytes()).unwrap();
    }

    pub fn reply(mut self) -> String {
        let mut reply = String::new();
        self.0.read_to_string(&mut reply).unwrap();
        reply
    }
}

/// The names that `/mcp?tools=core` lists.
pub fn core_tools(daemon: &Daemon) -> Vec<String> {
    listed_tools(daemon, "/mcp?tools=core")
}

pub fn listed_tools(daemon: &Daemon, path: &str) -> Vec<String> {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string();
    let listing = daemon.request("POST", path, &[], &request).json();
    listing["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
}

impl Daemon {
    /// Sends SIGHUP, and returns what the daemon logs until the reload has ended.
    pub fn reload(&self) -> String {
        let before = self.log().len();
        self.process.signal(rustix::process::Signal::HUP);
        let has_ended = |log: &String| log.contains("reloaded the config") || log.contains("the reload failed");
        wait_for("the reload", || Some(self.log().split_off(before)).filter(has_ended))
    }
}
