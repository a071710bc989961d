use std::collections::HashMap;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::kit::{About, Column, Listing, NoArguments, TableTool, column, costly, schema};
use crate::answer::{Fix, Gap, Suggestion, ToolError};
use crate::host::Host;
use crate::host::cgroup::{self, Group};
use crate::host::containers::{self, Container, HEALTHS, RUNTIMES, STATES, State};
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};

const LAST_WORDS: usize = 20;

pub struct ListContainers;

#[derive(Serialize, JsonSchema)]
struct Heading {
    /// The call that reads the log of the container that failed last.
    next: Option<Vec<Suggestion>>,
}

pub struct Row {
    container: Container,
    /// It is read only for a query that needs it.
    group: Option<Rc<Group>>,
}

impl TableTool for ListContainers {
    const ABOUT: &'static About = &About {
        name: "list_containers",
        title: "Containers",
        description: "Docker, Podman and Kubernetes containers, exited too; troubled first.",
        source: &sources::CONTAINERS,
        example: r#"{"where": ["state != running"], "fields": ["name", "state", "exit_code", "oom_killed", "finished_at"]}"#,
    };
    const ORDER: &'static [Order] = &[
        Order::Ranked("health", &["unhealthy"]),
        Order::Ranked("state", &["restarting", "dead", "stopping", "paused"]),
        Order::Descending("finished_at"),
    ];
    const IDENTITY: &'static [&'static str] = &["name", "container", "user"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        let second = |time: Option<jiff::Timestamp>| jiff::Timestamp::from_second(time?.as_second()).ok();
        vec![
            column("container", "The short id.", |r: &Row| r.container.id.clone()).lean(),
            column("name", "POD is a Kubernetes pod's sandbox.", |r: &Row| r.container.name.clone()).lean(),
            column("image", "", |r: &Row| r.container.image.clone()).lean(),
            column("state", "It is running only if its process exists.", |r: &Row| r.container.state.name())
                .one_of(&STATES)
                .lean(),
            column("exit_code", "Above 128, it is 128 plus the signal that ended it.", |r: &Row| r.container.exit_code)
                .lean(),
            column("oom_killed", "", |r: &Row| r.container.oom_killed).lean(),
            column("restarts", "By its restart policy, or by the kubelet.", |r: &Row| r.container.restarts).lean(),
            column("health", "By its own health check, while it runs.", |r: &Row| r.container.health)
                .one_of(&HEALTHS)
                .lean(),
            column("error", "Why the runtime could not start or stop it.", |r: &Row| r.container.error.clone()).lean(),
            column("pod", "", |r: &Row| r.container.pod.clone()).lean(),
            costly(
                "user",
                "Whose it is, if it is rootless. That user has written its other fields.",
                |r: &Row, host| r.container.is_rootless().then(|| host.user_name(r.container.owner_uid)),
            )
            .lean(),
            column("runtime", "", |r: &Row| r.container.runtime).one_of(&RUNTIMES),
            column("namespace", "That of Kubernetes, or else of containerd.", |r: &Row| r.container.namespace.clone()),
            column("pid", "Its first process, as the host numbers it.", |r: &Row| r.container.pid),
            column("started_at", "", move |r: &Row| second(r.container.started_at)),
            column("finished_at", "When it last ended.", move |r: &Row| second(r.container.finished_at)),
            column("ports", "The published ones, as in 0.0.0.0:8080->80/tcp.", |r: &Row| r.container.ports.clone()),
            column("addresses", "", |r: &Row| {
                Some(r.container.addresses.as_ref()?.iter().map(ToString::to_string).collect::<Vec<_>>())
            })
            .compared_as(Kind::Address),
            column("networks", "", |r: &Row| r.container.networks.clone()),
            column("aliases", "Its other names in its networks.", |r: &Row| r.container.aliases.clone()),
            column("extra_hosts", "What is added to its /etc/hosts.", |r: &Row| r.container.extra_hosts.clone()),
            column("mounts", "Each is SOURCE:DESTINATION, with :ro if it is read-only.", |r: &Row| {
                r.container.runtime.map(|_| r.container.mounts.iter().map(|mount| mount.describe()).collect::<Vec<_>>())
            }),
            column("cpu_percent", "Over the last 0.2 to 3 seconds. 100 is one core.", |r: &Row| {
                r.group.as_ref()?.cpu_percent()
            })
            .source(&sources::CGROUPS),
            costly("memory_bytes", "Includes its page cache.", |r: &Row, host| r.group.as_ref()?.memory_bytes(host))
                .source(&sources::CGROUPS),
        ]
    }

    fn list(host: &Host, _: &NoArguments, plan: &Plan) -> Result<Listing<Row>, ToolError> {
        let containers::Listing { containers, has_runtime } = containers::read(host);
        if !has_runtime && host.gaps().is_empty() {
            let why = "no state of Docker, Podman, containerd or CRI-O was found";
            host.note(Gap::absent("containers", why, Fix::NONE));
        }
        if plan.uses("exit_code") {
            containers::note_vanished(host, &containers);
        }
        let needs_groups = plan.uses("cpu_percent") || plan.uses("memory_bytes");
        let groups = match needs_groups && containers.iter().any(|container| container.state.has_process()) {
            true => cgroup::list(host, plan.uses("cpu_percent")),
            false => Vec::new(),
        };
        let next = log_of_last_failure(&containers, plan).map(|call| vec![call]);
        let (has_groups, by_id) = (!groups.is_empty(), by_container(groups));
        let row = |container: Container| {
            let group = group_of(&container, &by_id);
            if has_groups && group.is_none() && container.state.has_process() {
                containers::note_without_group(host, &container);
            }
            Row { container, group }
        };
        Listing::with_head(containers.into_iter().map(row).collect(), Heading { next })
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}

fn log_of_last_failure(containers: &[Container], plan: &Plan) -> Option<Suggestion> {
    let is_asked_for = |container: &&Container| {
        plan.admits("container", container.id.as_str())
            && plan.admits("name", container.name.as_str())
            && plan.admits("pod", container.pod.as_deref())
            && plan.admits("state", container.state.name())
    };
    let has_failed = |container: &&Container| {
        let has_crashed = !container.state.has_process() && container.exit_code.is_some_and(|code| code != 0);
        has_crashed || container.state == State::Restarting || container.health == Some("unhealthy")
    };
    // One that is failing now comes before any that has ended.
    let recency = |container: &&Container| (container.state != State::Exited, container.finished_at);
    let failed = containers.iter().filter(is_asked_for).filter(has_failed).max_by_key(recency)?;
    let arguments = json!({"container": failed.id, "lines": LAST_WORDS});
    Some(Suggestion::new("read_log", arguments, format!("what {} wrote last", failed.name)))
}

/// Lists each group under the id of its container, or else under its path. Parents come before their children.
fn by_container(groups: Vec<Group>) -> HashMap<String, Vec<Rc<Group>>> {
    let mut all: HashMap<String, Vec<Rc<Group>>> = HashMap::new();
    for group in groups {
        all.entry(group.owner().container.unwrap_or_else(|| group.path())).or_default().push(Rc::new(group));
    }
    all
}

fn group_of(container: &Container, groups: &HashMap<String, Vec<Rc<Group>>>) -> Option<Rc<Group>> {
    let candidates = [Some(&container.id), container.cgroup.as_ref()].into_iter().filter_map(|key| groups.get(key?));
    candidates.flatten().find(|group| container.state.has_process() && container.may_own(&group.path())).cloned()
}
