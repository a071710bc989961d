use super::kit::{About, Column, Listing, NoArguments, TableTool, column, container_columns, costly};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::cgroup::{self, Group};
use crate::host::containers::names_of;
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListCgroups;

/// The fields that need two samples.
const FROM_RATES: [&str; 6] =
    ["cpu_percent", "throttled_percent", "read_bytes_per_second", "write_bytes_per_second", "at_limit", "limits_hit"];

impl TableTool for ListCgroups {
    const ABOUT: &'static About = &About {
        name: "list_cgroups",
        title: "Control groups",
        description: "Control groups, those at a limit and the busiest first: which service or container \
            uses what, is CPU-throttled, or was OOM-killed. A group's use includes those below it: filter on leaf.",
        source: &sources::CGROUPS,
        example: r#"{"where": ["leaf = true"], "sort": "-memory_bytes", "limit": 5}"#,
    };
    const ORDER: &'static [Order] =
        &[Order::Descending("at_limit"), Order::Descending("cpu_percent"), Order::Descending("memory_bytes")];
    const IDENTITY: &'static [&'static str] = &["path"];
    type Request = NoArguments;
    type Row = Group;

    fn columns() -> Vec<Column<Group>> {
        let stalled = "Share of the last 10 seconds in which some task of it waited for this.";
        let pressure = |resource: &'static str| {
            costly(&format!("{resource}_pressure_percent"), stalled, move |g: &Group, host| g.pressure(host, resource))
        };
        let [container_name, image, pod] = container_columns(|g: &Group, host| Some(names_of(host, &g.owner())));
        vec![
            column("path", "", Group::path).lean(),
            column("unit", "The systemd unit.", |g: &Group| g.owner().unit).lean(),
            column("container", "A short id or a name.", |g: &Group| g.owner().container).lean(),
            container_name.lean(),
            image,
            pod,
            column("cpu_percent", "Over the last 0.2 to 3 seconds. 100 is one core.", Group::cpu_percent).lean(),
            column(
                "throttled_percent",
                "The share of scheduler periods in that time in which it used up its own quota.",
                Group::throttled_percent,
            )
            .lean(),
            costly("cpu_max_percent", "Its quota, if it has one.", Group::cpu_max_percent).lean(),
            costly("memory_bytes", "Includes its page cache.", Group::memory_bytes).lean(),
            costly("memory_max_bytes", "Its own limit, if it has one.", Group::memory_max_bytes).lean(),
            costly(
                "oom_kills",
                "Since the group was made; a restart resets it. It includes the groups below.",
                Group::oom_kills,
            )
            .lean(),
            costly("pids", "Processes and threads.", Group::pids).lean(),
            costly("pressure", "The highest of its three pressure percentages.", |g: &Group, host| {
                ["cpu", "memory", "io"].into_iter().filter_map(|resource| g.pressure(host, resource)).reduce(f64::max)
            })
            .lean(),
            costly("at_limit", "limits_hit is not empty. Absent if that cannot be told.", |g: &Group, host| {
                g.limits_hit(host).map(|hits| !hits.is_empty())
            }),
            costly(
                "limits_hit",
                "It is throttled, has a memory limit and an OOM kill, or cannot fork.",
                Group::limits_hit,
            )
            .one_of(&["cpu", "memory", "pids"]),
            column("leaf", "No group is below it.", Group::is_leaf),
            costly("process_names", "Up to five names of the processes directly in it.", Group::process_names)
                .source(&sources::PROCESSES),
            column(
                "read_bytes_per_second",
                "Summed over block devices, stacked ones too.",
                Group::read_bytes_per_second,
            ),
            column("write_bytes_per_second", "", Group::write_bytes_per_second),
            costly("anonymous_bytes", "Memory that no file backs: heaps and stacks.", Group::anonymous_bytes),
            costly("pids_max", "", Group::pids_max),
            column("cpu_seconds", "Since the group was made.", Group::cpu_seconds),
            column("throttled_seconds", "Since the group was made, summed over cores.", Group::throttled_seconds),
            pressure("cpu"),
            pressure("memory"),
            pressure("io"),
        ]
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Group>, ToolError> {
        Ok(cgroup::list(host, FROM_RATES.iter().any(|field| plan.uses(field))).into())
    }
}
