use std::cell::OnceCell;
use std::time::Duration;

use fleetmind_actors::fleet::{JoinError, JoinRequest, JoinResponse, Link, LinkError, Question, Responder};
use fleetmind_actors::token::{Token, TokenKeeper};
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::*;
use crate::config::settings::Settings;
use crate::fleet::start::{Identity, Linking, start};
use crate::host::Machine;
use crate::platform::sources;
use crate::tools::kit::{About, NoArguments, RecordTool, record};
use crate::workers::Workers;

/// Peers that misbehave, each as its name says, and in no order.
struct Faulty;

impl Link for Faulty {
    fn ask<'a>(&'a self, question: Question<'a>) -> LocalBoxFuture<'a, ()> {
        let mut order: Vec<usize> = (0..question.nodes.len()).collect();
        order.sort_by_key(|index| index * 7919 % 101);
        for index in order {
            let reply = match question.nodes[index].peer.name() {
                "garbled" => Ok(b"<html>".to_vec()),
                "shapeless" => Ok(br#"{"result": 7}"#.to_vec()),
                "wordy" => Ok(json!({"error": "x".repeat(100_000)}).to_string().into()),
                name if name.ends_with("up") => {
                    Ok(json!({"result": {"text": "x".repeat(index * 13 % 900)}}).to_string().into())
                }
                _ => Err(LinkError::Unreachable("unreachable: connection refused".into())),
            };
            (question.on_reply)(index, reply);
        }
        Box::pin(async {})
    }

    fn handle_join(&self, _: JoinRequest) -> LocalBoxFuture<'_, Result<JoinResponse, JoinError>> {
        unreachable!()
    }
}

fn ask(peers: Vec<String>, query: Value) -> Value {
    actix::System::new().block_on(async {
        let settings = <Settings as clap::Parser>::parse_from(["--node-name=asker"]);
        let machine = Machine::open(None).unwrap();
        let linking = Linking::Mesh(TokenKeeper::supervised(&Token::generate().unwrap(), None));
        let mut fleet =
            start(Identity::ephemeral(String::new()).unwrap(), &settings.fleet, &machine, linking, Vec::new()).unwrap();
        let mesh = fleet.link.replace(Rc::new(Faulty)).unwrap();
        for name in peers {
            let greeting = json!({"peer": {"node_id": name, "advertise_url": "127.0.0.1:0"}});
            mesh.handle_join(serde_json::from_value(greeting).unwrap()).await.unwrap();
        }
        let (workers, config_file) = (Workers::start(machine, Duration::from_secs(10)), settings.config_file);
        let toolbox = Toolbox::new(tools::registry(), workers, config_file, AuditLog::default(), fleet);
        let arguments = serde_json::from_value(query.clone()).unwrap();
        let answer = toolbox.call(&Caller::local("test"), "fleet_query", arguments, None).await.unwrap();
        assert!(answer.get().len() <= crate::answer::budget::allowance(query.get("limit").is_some()));
        serde_json::from_str(answer.get()).unwrap()
    })
}

#[test]
fn a_bad_reply_is_that_nodes_error_and_in_a_merge_it_is_missing() {
    let peers = || ["garbled", "shapeless", "wordy"].map(String::from).into();
    let each = ask(peers(), json!({"tool": "system_info"}));
    let has_error: Vec<bool> =
        each["results"].as_array().unwrap().iter().map(|node| node["error"].is_string()).collect();
    assert_eq!((has_error, &each["answered"]), (vec![false, true, true, true], &json!(4)));
    let merged = ask(peers(), json!({"tool": "system_info", "merge": {}}));
    assert_eq!(
        (&merged["answered"], &merged["missing_count"], &merged["rows"][0]["node"]),
        (&json!(1), &json!(3), &json!("asker"))
    );
}

#[test]
fn missing_nodes_are_counted_in_full_when_their_list_is_cut() {
    let peers = || (0..300).map(|number| format!("down{number}")).collect();
    for merge in [json!(null), json!({"fields": "*"})] {
        let cut = ask(peers(), json!({"tool": "list_processes", "merge": merge}));
        let named = cut["missing"].as_array().unwrap().len();
        assert_eq!((&cut["asked"], &cut["missing_count"]), (&json!(301), &json!(300)));
        assert_eq!(cut["unavailable"][0]["what"], format!("the names of {} more missing nodes", 300 - named));
    }
    assert_eq!(ask(peers(), json!({"tool": "list_dmi", "limit": 1}))["missing"].as_array().unwrap().len(), 300);
}

#[test]
fn pages_of_results_hold_each_node_that_answered_once_and_in_order() {
    let names: Vec<String> =
        (0..150).map(|number| format!("n{number:03}{}", ["up", "up", "down"][number % 3])).collect();
    let (mut paged, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = ask(names.clone(), json!({"tool": "list_dmi", "nodes": "n*", "offset": offset}));
        assert_eq!((&page["answered"], &page["missing"][0]["node"]), (&json!(100), &json!("n002down")));
        paged
            .extend(page["results"].as_array().unwrap().iter().map(|entry| entry["node"].as_str().unwrap().to_owned()));
        offset = page["next_offset"].clone();
    }
    assert_eq!(paged, names.into_iter().filter(|name| name.ends_with("up")).collect::<Vec<_>>());
}

/// A link that brings questions itself, as the one through NATS does. It keeps the responder for the test to call.
#[derive(Default)]
struct Inbox(OnceCell<Responder>);

impl Link for Inbox {
    fn ask<'a>(&'a self, _: Question<'a>) -> LocalBoxFuture<'a, ()> {
        unreachable!()
    }

    fn handle_join(&self, _: JoinRequest) -> LocalBoxFuture<'_, Result<JoinResponse, JoinError>> {
        unreachable!()
    }

    fn answer_with(&self, responder: Responder) {
        self.0.get_or_init(|| responder);
    }
}

#[test]
fn a_question_over_the_link_may_not_have_too_many_values() {
    actix::System::new().block_on(async {
        let settings = <Settings as clap::Parser>::parse_from([""; 0]);
        let machine = Machine::open(None).unwrap();
        let identity = Identity::ephemeral(String::new()).unwrap();
        let mut fleet = start(identity, &settings.fleet, &machine, Linking::Alone, Vec::new()).unwrap();
        let inbox = Rc::new(Inbox::default());
        fleet.link = Some(inbox.clone());
        let workers = Workers::start(machine, Duration::from_secs(10));
        let config_file = settings.config_file;
        answer_over_link(&Rc::new(Toolbox::new(tools::registry(), workers, config_file, AuditLog::default(), fleet)));

        let ask = async |values: usize| {
            let question = json!({"tool": "memory_info", "timeout_seconds": 10, "padding": vec![0; values]});
            let reply = inbox.0.get().unwrap()("a peer".into(), question.to_string().into_bytes()).await;
            serde_json::from_slice::<Value>(&reply.unwrap()).unwrap()
        };
        assert!(ask(16_000).await["result"]["total_bytes"].is_u64());
        assert!(ask(17_000).await["error"].as_str().unwrap().contains("16,384 commas"));
    });
}

struct Panicking;

impl RecordTool for Panicking {
    const ABOUT: &'static About =
        &About { name: "panicking", title: "", description: "", source: &sources::MEMORY, example: "{}" };
    type Request = NoArguments;
    type Output = Map<String, Value>;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Self::Output, Failure> {
        context.read(|_| panic!("off by one")).await
    }
}

/// Its own code, and not a read, has the bug.
struct PanickingOnTheServingThread;

impl RecordTool for PanickingOnTheServingThread {
    const ABOUT: &'static About = &About { name: "panicking_here", ..*Panicking::ABOUT };
    type Request = NoArguments;
    type Output = Map<String, Value>;

    async fn run(_: &Context<'_>, _: NoArguments) -> Result<Self::Output, Failure> {
        panic!("off by one")
    }
}

#[test]
fn a_tool_that_panics_gives_an_error_result_and_the_next_call_works() {
    actix::System::new().block_on(async {
        let registry = vec![record::<Panicking>(), record::<PanickingOnTheServingThread>()].leak();
        let (machine, settings) = (Machine::open(None).unwrap(), <Settings as clap::Parser>::parse_from([""; 0]));
        let identity = Identity::ephemeral(String::new()).unwrap();
        let fleet = start(identity, &settings.fleet, &machine, Linking::Alone, Vec::new()).unwrap();
        let (workers, config_file) = (Workers::start(machine, Duration::from_secs(10)), settings.config_file);
        let toolbox = Rc::new(Toolbox::new(registry, workers, config_file, AuditLog::default(), fleet));
        let dispatcher = crate::server::mcp::Dispatcher::new(toolbox.clone(), settings.serving.tools);
        for name in ["panicking", "panicking_here"].repeat(20) {
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}});
            let reply = dispatcher.dispatch(Ok(request), None, &Caller::local("test"), None).await.unwrap();
            let result = serde_json::from_slice::<Value>(&reply.body).unwrap()["result"].take();
            assert_eq!(result["isError"], true);
            assert!(result["content"][0]["text"].as_str().unwrap().contains("off by one"));
        }
        let memory = toolbox.run(tools::find(tools::registry(), "memory_info").unwrap(), Map::new(), None).await;
        assert!(memory.unwrap().head["total_bytes"].is_u64());
    });
}
