use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kit::{self, About, Column, Context, Listing, TableTool, Uses, column, costly};
use crate::answer::{Failure, Fix, Gap, ToolError};
use crate::helper::{self, KernelStacks, MOST_PIDS};
use crate::host::Host;
use crate::host::process::{self, Chosen, Thread, ThreadUse};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListThreads;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    pid: Option<u32>,
    unit: Option<String>,
}

pub struct Request {
    chosen: Chosen,
    kernel_stacks: BTreeMap<u32, Vec<String>>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { pid, unit }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        Ok(Self { chosen: Chosen::parse(pid, unit.as_deref())?, kernel_stacks: BTreeMap::new() })
    }
}

pub struct Row {
    thread: Thread,
    used: ThreadUse,
    kernel_stack: Option<Vec<String>>,
}

impl TableTool for ListThreads {
    const ABOUT: &'static About = &About {
        name: "list_threads",
        title: "Threads",
        description: "Threads of a pid or unit, busiest first: which spins, lacks a CPU, or sleeps where.",
        source: &sources::PROCESSES,
        example: r#"{"pid": 1}"#,
    };
    const ORDER: &'static [Order] =
        &[Order::Ranked("state", &["D"]), Order::Descending("cpu_percent"), Order::Descending("run_delay_percent")];
    const IDENTITY: &'static [&'static str] = &["tid"];
    type Request = Request;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("pid", "", |r: &Row| r.thread.pid).lean(),
            column("tid", "", |r: &Row| r.thread.stat.pid).lean(),
            column("name", "The thread's own.", |r: &Row| r.thread.stat.name.to_string()).lean(),
            column("state", "Those in D come first.", |r: &Row| r.thread.stat.state.to_string())
                .one_of(&process::STATES)
                .lean(),
            column("cpu_percent", "Over 0.4 seconds. 100 is one core.", |r: &Row| r.used.cpu_percent).lean(),
            column("run_delay_percent", "The time that it was ready to run, and had no CPU.", |r: &Row| {
                r.used.run_delay_percent
            })
            .lean(),
            costly("waiting_in", "The kernel function that it sleeps in.", |r: &Row, host| r.thread.waiting_in(host))
                .source(&sources::WAITS)
                .lean(),
            column("cpu_seconds", "Since it started.", |r: &Row| r.thread.cpu_seconds()),
            column("processor", "The CPU that it last ran on.", |r: &Row| r.thread.stat.processor),
            column(
                "kernel_stack",
                "The innermost function first; for up to 64 threads. It takes the helper.",
                |r: &Row| r.kernel_stack.clone(),
            )
            .source(&sources::PROFILES),
        ]
    }

    async fn fetch(context: &Context<'_>, request: Request, uses: Uses<'_>) -> Result<Request, Failure> {
        if !uses("kernel_stack") {
            return Ok(request);
        }
        let chosen = request.chosen.clone();
        let threads = context.read(move |host| threads_for_stacks(host, &chosen)).await??;
        if threads.is_empty() {
            return Ok(request);
        }
        let reply = context.workers.helper().ask(&helper::Request::KernelStacks { threads }, context.timeout / 2).await;
        let stacks = reply.parse::<KernelStacks>().inspect_err(|why| context.note([why.gap("kernel_stack")]));
        let stacks = stacks.unwrap_or_default();
        let refusal = stacks.values().find_map(|stack| stack.as_ref().err());
        context.note(refusal.map(|why| Gap::failed("kernel_stack of some threads", why, Fix::NONE)));
        let parse = |(tid, text): (u32, Result<String, _>)| Some((tid, functions(&text.ok()?)));
        Ok(Request { kernel_stacks: stacks.into_iter().filter_map(parse).collect(), ..request })
    }

    fn list(host: &Host, request: &Request, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let processes = request.chosen.processes(host)?;
        let threads = match plan.uses("cpu_percent") || plan.uses("run_delay_percent") {
            true => process::measure_threads(host, &processes),
            false => process::with_use(&[], process::threads_of(host, &processes)),
        };
        let row = |(thread, used): (Thread, ThreadUse)| {
            let kernel_stack = request.kernel_stacks.get(&thread.stat.pid).cloned().filter(|stack| !stack.is_empty());
            Row { thread, used, kernel_stack }
        };
        Ok(Vec::from_iter(threads.into_iter().map(row)).into())
    }

    fn thorough_arguments() -> Value {
        json!({"pid": 1, "fields": ["*"]})
    }
}

fn threads_for_stacks(host: &Host, chosen: &Chosen) -> Result<Vec<u32>, ToolError> {
    let mut threads = process::threads_of(host, &chosen.processes(host)?);
    if threads.len() > MOST_PIDS {
        let why = format!("it is read for {MOST_PIDS}, those in state D first");
        host.note(Gap::truncated("kernel_stack of some threads", why, "name one process with pid"));
    }
    threads.sort_by_key(|thread| (thread.stat.state != 'D', thread.stat.is_kernel_thread));
    Ok(threads.iter().take(MOST_PIDS).map(|thread| thread.stat.pid).collect())
}

/// A line is like `[<0>] do_wait+0x64/0x110 [module]`.
fn functions(stack: &str) -> Vec<String> {
    stack.lines().filter_map(|line| Some(line.split_once("] ")?.1.split('+').next()?.to_owned())).collect()
}
