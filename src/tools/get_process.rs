use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, Context, Merging, OtherSources, RecordTool, RowOf, Types};
use super::list_processes::ListProcesses;
use super::list_sockets::ListSockets;
use crate::answer::{Failure, Gap, ToolError};
use crate::host::process::{self, Descriptors, Details, Process};
use crate::host::{Host, socket};
use crate::platform::sources;
use crate::query::Kind;

const CHILDREN_SHOWN: usize = 30;
const SOCKETS_SHOWN: usize = 15;
const SOCKET_FIELDS: [&str; 12] = [
    "protocol",
    "state",
    "local_address",
    "local_port",
    "remote_address",
    "remote_port",
    "recv_queue",
    "send_queue",
    "unit",
    "interface",
    "rtt_seconds",
    "retransmit_percent",
];

pub struct GetProcess;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    #[schemars(range(min = 1, max = 4_194_304))]
    pid: u32,
}

impl kit::Request for Arguments {
    type Arguments = Self;

    fn parse(arguments: Self, _: Timestamp) -> Result<Self, ToolError> {
        Ok(arguments)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    process: RowOf<ListProcesses>,
    cgroup: Option<String>,
    #[serde(flatten)]
    details: Details,
    #[serde(flatten)]
    descriptors: Option<Descriptors>,
    child_count: usize,
    /// The first 30.
    children: Vec<Child>,
    /// TCP, UDP and Unix sockets.
    socket_count: Option<usize>,
    /// The first 15, listeners first.
    sockets: Option<Vec<RowOf<ListSockets>>>,
}

#[derive(Serialize, JsonSchema)]
struct Child {
    pid: u32,
    name: String,
    state: String,
}

impl RecordTool for GetProcess {
    const ABOUT: &'static About = &About {
        name: "get_process",
        title: "One process",
        description: "Everything about one process: all list_processes fields, plus limits, cgroup, \
            open files, children, sockets and OOM score. Never returns the environment.",
        source: &sources::PROCESSES,
        example: r#"{"pid": 1}"#,
    };
    const TYPES: Types = &[("started_at", Kind::Time)];
    const OTHER_SOURCES: OtherSources = &[
        (&sources::PROCESS_IO, &["read_bytes_per_second", "write_bytes_per_second"]),
        (&sources::WAITS, &["waiting_in"]),
        (&sources::CONTAINERS, &["container_name", "image", "pod"]),
        (&sources::DESCRIPTOR_COUNTS, &["open_files"]),
        (
            &sources::PROCESS_DETAILS,
            &[
                "executable",
                "open_files_percent",
                "stale_libraries",
                "pss_bytes",
                "working_directory",
                "limits",
                "oom_score_adj",
                "descriptors",
                "files",
                "socket_count",
                "sockets",
            ],
        ),
    ];
    type Request = Arguments;
    type Output = Output;

    fn merging(_: &Self::Request) -> Merging {
        Merging::Whole { bulky: &["limits", "descriptors", "files", "children", "sockets"] }
    }

    async fn run(context: &Context<'_>, Arguments { pid }: Arguments) -> Result<Output, Failure> {
        Ok(context.read(move |host| read(host, pid)).await??)
    }
}

fn read(host: &Host, pid: u32) -> Result<Output, ToolError> {
    let all = process::list_for_details(host, pid);
    let Some(process) = all.iter().find(|process| process.stat().pid == pid) else {
        return Err(ToolError(not_found(host, pid)));
    };
    let children: Vec<_> = all.iter().map(Process::stat).filter(|stat| stat.ppid == pid).collect();
    let mut sockets = process.known(host, "sockets", socket::of_process(host, pid));
    let note_if_cut = |what: &str, count: usize, shown: usize, fix: String| {
        if count > shown {
            host.note(Gap::for_size(format!("{} more {what}", count - shown), fix).in_general(format!("more {what}")));
        }
    };
    note_if_cut("children", children.len(), CHILDREN_SHOWN, format!("list_processes where ppid = {pid}"));
    if let Some(sockets) = &mut sockets {
        note_if_cut("sockets", sockets.len(), SOCKETS_SHOWN, format!("list_sockets where holder_pids = {pid}"));
        socket::note_unknown_interfaces(host, sockets);
        sockets.sort_by_key(|row| (row.socket.state != Some("listen"), row.socket.protocol() == "unix"));
    }
    let is_about_socket = |field: &str| SOCKET_FIELDS.contains(&field);
    let describe = |socket| RowOf::of(socket, host, is_about_socket);
    let child = |stat: &&process::Stat| Child { pid: stat.pid, name: stat.name.to_string(), state: stat.state.into() };
    Ok(Output {
        process: RowOf::of(process, host, |_| true),
        cgroup: process.cgroup(host).and_then(|cgroup| cgroup.path.clone()),
        details: process.details(host),
        descriptors: process.descriptors(host),
        child_count: children.len(),
        children: children.iter().take(CHILDREN_SHOWN).map(child).collect(),
        socket_count: sockets.as_ref().map(Vec::len),
        sockets: sockets.as_ref().map(|sockets| sockets.iter().take(SOCKETS_SHOWN).map(describe).collect()),
    })
}

fn not_found(host: &Host, pid: u32) -> String {
    match process::process_of_thread(host, pid) {
        Ok(owner) if owner != pid => format!("{pid} is a thread of process {owner}; ask for pid {owner}"),
        Err(error) if !error.is_missing() => format!("process {pid} cannot be read: {error}"),
        _ => {
            let describe = |gap: Gap| format!(" Unavailable: {} ({}).", gap.what, gap.why);
            let gaps: String = host.gaps().into_iter().map(describe).collect();
            format!("no such process: pid {pid}. It may have exited; find it by name with list_processes.{gaps}")
        }
    }
}
