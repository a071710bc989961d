use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{
    BINARY, Broker, Daemon, Process, TOKEN, enter_namespaces, fleetmind, isolated, rows, sh, succeeds, wait_for,
    wait_until,
};

/// Quick enough to watch an eviction, and slow enough that a busy machine causes none.
pub const QUICK: [&str; 4] = ["--heartbeat-seconds", "0.25", "--eviction-seconds", "4"];

pub enum Link {
    Mesh,
    Nats(Broker),
}

/// Makes two tests of each of these functions, which take a `&Link`.
#[macro_export]
macro_rules! on_both_links {
    ($($name:ident),* $(,)?) => {
        mod on_a_mesh {
            $(#[test] fn $name() { super::$name(&super::Link::Mesh) })*
        }
        mod on_nats {
            $(#[test] fn $name() { super::$name(&super::Link::nats("")) })*
        }
    };
}

impl Link {
    /// A broker on its usual port, in a network of this test's own.
    pub fn nats(config: &str) -> Self {
        enter_namespaces();
        Self::Nats(Broker::start(4222, config))
    }

    /// On NATS, a node with no seed is a gateway.
    pub fn node(&self, name: &str, seed: Option<&Daemon>) -> Command {
        let mut command = fleetmind();
        command.env("FLEETMIND_TOKEN", TOKEN).env("FLEETMIND_PORT", "0").args(["--fleet", "--node-name", name]);
        match self {
            Self::Mesh => command.args(seed.iter().flat_map(|seed| ["--join-url", &seed.address])),
            Self::Nats(broker) => {
                command.env("FLEETMIND_NATS_URL", broker.url()).args(seed.is_none().then_some("--gateway"))
            }
        };
        command
    }

    /// Nodes `a`, `b`, `c` and so on, once each has all the others. `prepare` is given each one's number and command.
    pub fn fleet<const N: usize>(&self, prepare: impl Fn(usize, &mut Command)) -> [Daemon; N] {
        let mut nodes: Vec<Daemon> = Vec::new();
        for number in 0..N {
            let mut command = self.node(&char::from(b'a' + number as u8).to_string(), nodes.first());
            prepare(number, &mut command);
            nodes.push(Daemon::spawn(&mut command));
        }
        nodes.iter().for_each(|node| node.wait_for_alive(N));
        nodes.try_into().ok().unwrap()
    }

    /// What is said of a node whose process has just gone.
    pub fn word_for_killed(&self) -> &'static str {
        if matches!(self, Self::Mesh) { "refused" } else { "not connected to the broker" }
    }
}

pub fn node_command(name: &str, seed: Option<&Daemon>) -> Command {
    Link::Mesh.node(name, seed)
}

pub fn fleet_of<const N: usize>(prepare: impl Fn(usize, &mut Command)) -> [Daemon; N] {
    Link::Mesh.fleet(prepare)
}

/// The network namespaces `n1`, `n2` and so on, at 10.77.0.1 and up, on a bridge where this test is 10.77.0.100.
pub fn make_machines(count: usize) {
    enter_namespaces();
    sh(&format!(
        "mount -t tmpfs none /run; ip link add br0 up type bridge; ip addr add 10.77.0.100/24 dev br0
         for n in $(seq {count}); do
             ip netns add n$n; ip link add v$n up master br0 type veth peer name eth0 netns n$n
             ip -n n$n addr add 10.77.0.$n/24 dev eth0; ip -n n$n link set eth0 up; ip -n n$n link set lo up
         done"
    ));
}

pub fn on_machine(number: usize) -> Command {
    let mut command = isolated(Command::new("ip"));
    command.args(["netns", "exec", &format!("n{number}"), BINARY]).env("FLEETMIND_TOKEN", TOKEN);
    command
}

/// Nodes `a`, `b` and so on, each on a machine of its own. The test asks them in plain HTTP.
pub fn on_a_bridge<const N: usize>(flags: &[&str]) -> [Daemon; N] {
    make_machines(N);
    let nodes = std::array::from_fn(|index| {
        let (mut command, name) = (on_machine(index + 1), char::from(b'a' + index as u8));
        command.args(["--allow-plain-http", "--bind", &format!("10.77.0.{}", index + 1)]);
        command.args(["--node-name", &name.to_string(), "--join-url", "http://10.77.0.1:8765"]);
        Daemon::spawn(command.args(flags))
    });
    nodes.iter().for_each(|node| node.wait_for_alive(N));
    nodes
}

impl Daemon {
    pub fn roster(&self) -> Value {
        self.call("list_fleet", json!({"limit": 1000}))
    }

    #[track_caller]
    pub fn wait_for_alive(&self, count: usize) {
        wait_until("the roster", || {
            rows(&self.roster()).iter().filter(|node| node["status"] == "alive").count() == count
        });
    }

    #[track_caller]
    pub fn wait_for_status(&self, name: &str, status: &str) -> Value {
        wait_for(status, || {
            rows(&self.roster()).iter().find(|node| node["node"] == name && node["status"] == status).cloned()
        })
    }

    /// Every answer's counts must add up.
    #[track_caller]
    pub fn ask(&self, query: Value) -> Value {
        let answer = self.call("fleet_query", query);
        let count = |name: &str| answer[name].as_u64().unwrap();
        assert_eq!(count("asked"), count("answered") + count("missing_count"), "{answer}");
        answer
    }

    /// Asks all for their `system_info`; exactly these must be missing, for these reasons.
    #[track_caller]
    pub fn assert_missing(&self, asked: usize, timeout_seconds: f64, expected: &[(&str, &str)]) {
        let answer = self.ask(json!({"tool": "system_info", "timeout_seconds": timeout_seconds}));
        let missing = answer["missing"].as_array().unwrap();
        assert_eq!((&answer["asked"], missing.len()), (&json!(asked), expected.len()), "{answer}");
        for (node, (name, why)) in missing.iter().zip(expected) {
            let kind = match node["why"].as_str().unwrap().split([' ', ':']).next().unwrap() {
                "timed" => "timeout",
                word @ ("left" | "lost") => word,
                _ => "unreachable",
            };
            assert_eq!(node["kind"], kind, "{node}");
            assert!(node["node"] == *name && node["why"].as_str().unwrap().contains(why), "{node}");
        }
    }

    /// `fleetmind fleet`, with these words, through this node.
    pub fn order_command(&self, words: &[&str]) -> Command {
        let mut command = fleetmind();
        command.env("FLEETMIND_TOKEN", TOKEN).arg("fleet").args(words);
        command.args(["--url", &self.address, "--allow-plain-http"]);
        command
    }

    #[track_caller]
    pub fn order(&self, words: &[&str]) -> Value {
        serde_json::from_str(&succeeds(self.order_command(words).args(["--output", "json"]))).unwrap()
    }

    /// Gives a silence of an hour, and returns its id.
    #[track_caller]
    pub fn silence(&self, words: &[&str]) -> String {
        let given = self.order(&[&["silence"], words, &["--for", "1h", "--reason", "a test"]].concat());
        given["id"].as_str().unwrap().to_owned()
    }

    /// The ids of the silences in force, sorted.
    #[track_caller]
    pub fn silence_ids(&self) -> Vec<String> {
        let listed = self.order(&["silences"]);
        let ids = listed["silences"].as_array().unwrap().iter().map(|silence| silence["id"].as_str().unwrap());
        let mut ids = Vec::from_iter(ids.map(str::to_owned));
        ids.sort();
        ids
    }

    pub fn subscribe(&self) -> Events {
        let mut curl = Command::new("curl");
        curl.args([
            "-sN",
            "--noproxy",
            "*",
            "-H",
            &format!("Authorization: Bearer {TOKEN}"),
            &format!("http://{}/fleet/events", self.address),
        ]);
        let mut process = Process::spawn(curl.stdout(Stdio::piped()));
        let (lines, seen) = (BufReader::new(process.0.stdout.take().unwrap()).lines(), Arc::<Mutex<Vec<_>>>::default());
        let events = Events { seen: seen.clone(), process };
        std::thread::spawn(move || {
            let mut name = String::new();
            for line in lines.map_while(Result::ok) {
                if let Some(data) = line.strip_prefix("data: ") {
                    seen.lock().unwrap().push((name.clone(), serde_json::from_str(data).unwrap()));
                }
                line.strip_prefix("event: ").unwrap_or(&name.clone()).clone_into(&mut name);
            }
        });
        wait_until("the replay", || !events.names("peer_added").is_empty());
        events
    }
}

pub struct Events {
    seen: Arc<Mutex<Vec<(String, Value)>>>,
    pub process: Process,
}

impl Events {
    /// The node of each event of this kind so far.
    pub fn names(&self, kind: &str) -> Vec<String> {
        let seen = self.seen.lock().unwrap();
        seen.iter()
            .filter(|(name, _)| name == kind)
            .map(|(_, peer)| peer["name"].as_str().unwrap().to_owned())
            .collect()
    }
}
