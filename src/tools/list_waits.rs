use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kit::{self, About, Column, Listing, TableTool, column, costly, schema};
use crate::answer::{Suggestion, ToolError};
use crate::host::Host;
use crate::host::process::Chosen;
use crate::host::waits::{self, Wait};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListWaits;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Follow only this one, even if idle
    #[schemars(range(min = 1))]
    pid: Option<u32>,
}

impl kit::Request for Arguments {
    type Arguments = Self;

    fn parse(arguments: Self, _: Timestamp) -> Result<Self, ToolError> {
        Ok(arguments)
    }
}

#[derive(Serialize, JsonSchema)]
struct Heading {
    /// A look at the root that holds up the most.
    next: Option<Vec<Suggestion>>,
}

impl TableTool for ListWaits {
    const ABOUT: &'static About = &About {
        name: "list_waits",
        title: "Who waits for whom",
        description: "Why a process hangs: who waits for whom, on what, followed to the root or the deadlock.",
        source: &sources::WAITS,
        example: r#"{"where": ["kind = lock"]}"#,
    };
    const ORDER: &'static [Order] =
        &[Order::Descending("held_up"), Order::Ascending("root_pid"), Order::Ascending("depth")];
    const IDENTITY: &'static [&'static str] = &["pid", "tid"];
    type Request = Arguments;
    type Row = Wait;

    fn columns() -> Vec<Column<Wait>> {
        let unless_empty = |pids: &Vec<u32>| Some(pids.clone()).filter(|pids| !pids.is_empty());
        vec![
            column("pid", "", |w: &Wait| w.process.stat().pid).lean(),
            column("process", "", |w: &Wait| w.process.stat().name.to_string()).lean(),
            costly("unit", "", |w: &Wait, host| w.process.cgroup(host)?.unit.clone()).lean(),
            column(
                "kind",
                "disk is any uninterruptible sleep. socket is a send that does not go through.",
                |w: &Wait| w.kind,
            )
            .one_of(&waits::KINDS)
            .lean(),
            column("object", "What it waits on, for a person.", |w: &Wait| w.object.clone()).lean(),
            column("waiting_seconds", "It has not run for at least this long. At 0 it gets on, slowly.", |w: &Wait| {
                w.waiting_seconds
            })
            .lean(),
            column("blocked_by_pid", "", |w: &Wait| Some(w.blocked_by.as_ref()?.pid)).lean(),
            column("blocked_by", "", |w: &Wait| Some(w.blocked_by.as_ref()?.name.to_string())).lean(),
            column(
                "candidates",
                "Where /proc cannot tell whom it waits for, or several hold the lock.",
                move |w: &Wait| unless_empty(&w.candidates),
            )
            .lean(),
            column("root_pid", "The end of the chain, or the last process in it that is certain.", |w: &Wait| {
                Some(w.root.as_ref()?.stat().pid)
            })
            .lean(),
            column("root", "", |w: &Wait| Some(w.root.as_ref()?.stat().name.to_string())).lean(),
            column("root_state", "R runs, S sleeps, D waits uninterruptibly, T is stopped.", |w: &Wait| {
                Some(w.root.as_ref()?.stat().state.to_string())
            })
            .lean(),
            costly("root_unit", "", |w: &Wait, host| w.root.as_ref()?.cgroup(host)?.unit.clone()).lean(),
            column(
                "cycle",
                "In place of a root: a deadlock, in which each pid waits for the next.",
                move |w: &Wait| unless_empty(&w.cycle),
            )
            .lean(),
            column("tid", "The thread that waits.", |w: &Wait| w.tid),
            column("waiting_in", "The kernel function that it sleeps in.", |w: &Wait| w.waiting_in.clone()),
            costly("container", "", |w: &Wait, host| w.process.cgroup(host)?.container.clone()),
            column("depth", "How many waits lead from it to the root.", |w: &Wait| w.depth),
            column("held_up", "How many rows have this root or cycle.", |w: &Wait| w.held_up),
        ]
    }

    fn list(host: &Host, request: &Arguments, plan: &Plan) -> Result<Listing<Wait>, ToolError> {
        let chosen = request.pid.map(|pid| Chosen::Pid(pid).processes(host)).transpose()?;
        let waits = waits::list(host, chosen.and_then(|all| Some(all.first()?.stat().pid))).unwrap_or_default();
        let is_asked_for = |wait: &&Wait| {
            plan.admits("pid", wait.process.stat().pid)
                && plan.admits("root_pid", wait.group())
                && plan.admits("kind", wait.kind)
        };
        let root =
            waits.iter().filter(is_asked_for).max_by_key(|wait| wait.held_up).and_then(|wait| wait.root.as_ref());
        let next = root.map(|root| {
            vec![Suggestion::new(
                "get_process",
                json!({"pid": root.stat().pid}),
                format!("what {} is doing", root.stat().name),
            )]
        });
        Listing::with_head(waits, Heading { next })
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}
