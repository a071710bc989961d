use super::kit::{About, Column, Listing, NoArguments, TableTool, column, container_columns, costly};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::containers::names_of;
use crate::host::process::{self, Process};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListProcesses;

impl TableTool for ListProcesses {
    const ABOUT: &'static About = &About {
        name: "list_processes",
        title: "Processes",
        description: "Processes, busiest first. cpu_percent is now, and 100 is one core. For one that hangs, see list_waits.",
        source: &sources::PROCESSES,
        example: r#"{"sort": "-rss_bytes", "fields": ["pid", "user", "rss_bytes", "command"], "limit": 5}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("cpu_percent"), Order::Descending("rss_bytes")];
    const IDENTITY: &'static [&'static str] = &["pid"];
    type Request = NoArguments;
    type Row = Process;

    fn columns() -> Vec<Column<Process>> {
        let [container_name, image, pod] = container_columns(|p: &Process, host| Some(names_of(host, p.cgroup(host)?)));
        vec![
            column("pid", "", |p: &Process| p.stat().pid).lean(),
            column("ppid", "The parent.", |p: &Process| p.stat().ppid).lean(),
            column("name", "The kernel keeps 15 bytes of it. A condition may use the whole name.", |p: &Process| {
                p.stat().name.to_string()
            })
            .cut_from(|p, host| process::uncut_name(host, p.stat().pid, &p.stat().name))
            .lean(),
            column("state", "R runs, S sleeps, D waits uninterruptibly, Z is a zombie.", |p: &Process| {
                p.stat().state.to_string()
            })
            .one_of(&process::STATES)
            .lean(),
            costly("user", "The effective user; its number if /etc/passwd has no name.", |p: &Process, host| {
                Some(host.user_name(p.status(host)?.uid?))
            })
            .lean(),
            column("cpu_percent", "Over the last 0.2 to 3 seconds. 100 is one core.", Process::cpu_percent).lean(),
            column(
                "children_cpu_percent",
                "That of its children which have ended in the same time.",
                Process::children_cpu_percent,
            )
            .lean(),
            column("rss_bytes", "Resident memory, shared pages included.", Process::rss_bytes).lean(),
            column("threads", "", |p: &Process| p.stat().threads).lean(),
            costly("command", "The command line, with secrets redacted.", |p: &Process, host| {
                p.command(host).map(str::to_owned)
            }),
            costly("started_at", "", Process::started_at),
            costly("unit", "The systemd unit.", |p: &Process, host| p.cgroup(host)?.unit.clone()),
            costly("container", "A short id or a name.", |p: &Process, host| p.cgroup(host)?.container.clone()),
            container_name,
            image,
            pod,
            costly("read_bytes_per_second", "From storage, not from the page cache.", |p: &Process, host| {
                Some(p.io_rates(host)?.read_bytes_per_second)
            })
            .source(&sources::PROCESS_IO)
            .read_together(process::measure_io),
            costly("write_bytes_per_second", "Writes that will reach storage.", |p: &Process, host| {
                Some(p.io_rates(host)?.write_bytes_per_second)
            })
            .source(&sources::PROCESS_IO)
            .read_together(process::measure_io),
            costly("open_files", "Open descriptors of any kind.", Process::open_files)
                .source(&sources::DESCRIPTOR_COUNTS),
            costly("open_files_percent", "Of its limit.", Process::open_files_percent)
                .source(&sources::PROCESS_DETAILS),
            costly("waiting_in", "The kernel function that it sleeps in.", Process::waiting_in).source(&sources::WAITS),
            costly(
                "executable",
                "Ends in ` (deleted)` if the file was replaced after the process started.",
                Process::executable,
            )
            .source(&sources::PROCESS_DETAILS),
            costly(
                "stale_libraries",
                "Code that it still runs, though the file was deleted or replaced.",
                Process::stale_libraries,
            )
            .source(&sources::PROCESS_DETAILS),
            costly("pss_bytes", "Resident memory, with each shared page divided among its users.", Process::pss_bytes)
                .source(&sources::PROCESS_DETAILS),
            costly("uid", "", |p: &Process, host| p.status(host)?.uid),
            costly("swap_bytes", "", |p: &Process, host| p.status(host)?.swap_bytes),
            column("virtual_bytes", "", |p: &Process| p.stat().virtual_bytes),
            column("cpu_seconds", "User and system time since it started.", Process::cpu_seconds),
            column("nice", "", |p: &Process| p.stat().nice),
            column("kernel_thread", "", |p: &Process| p.stat().is_kernel_thread),
        ]
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Process>, ToolError> {
        Ok(process::list(host, plan.uses("cpu_percent") || plan.uses("children_cpu_percent")).into())
    }
}
