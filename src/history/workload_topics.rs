//! Containers and cron jobs, as topics of the survey.

use fleetmind_actors::history::Inventory;

use super::kinds::{CONTAINER, CRON};
use super::topics::{LONGEST_PERIOD, SurveyContext, Topic, joined, topic};
use crate::host::containers::{self, Container};
use crate::host::{Host, cron};
use crate::platform::sources;
use crate::text::redact;

/// With no bound, a user's own containers or crontab could fill the memory while another read keeps failing.
const MAX_SUBJECTS: usize = 5000;

pub(super) const CONTAINERS: Topic =
    Topic { own_source: Some(&sources::CONTAINERS), ..topic("containers", CONTAINER, 6, containers) };
pub(super) const CRON_JOBS: Topic =
    Topic { own_source: Some(&sources::CRON), ..topic("cron jobs", CRON, LONGEST_PERIOD, cron_jobs) };

/// One user's unreadable files must not hide the changes of the others, nor be recorded as gone. So while anything
/// cannot be read, what is missing keeps its last state.
fn with_unread(host: &Host, mut found: Inventory, known: &Inventory) -> Inventory {
    if host.gaps().iter().any(|gap| !gap.is_absence()) {
        for (name, state) in known.iter().take(MAX_SUBJECTS.saturating_sub(found.len())) {
            found.entry(name.clone()).or_insert_with(|| state.clone());
        }
    }
    found
}

fn containers(SurveyContext { host, .. }: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let mut all = containers::list(host);
    // Kubernetes makes a new container for each restart, and the newest must be the one that stays.
    all.sort_by_key(|container| container.created_at);
    let entry = |container: &Container| {
        let user = container.is_rootless().then(|| host.user_name(container.owner_uid));
        let namespace = container.pod.as_ref().and(container.namespace.clone());
        let name = [user, namespace, container.pod.clone(), Some(container.name.clone())];
        (Vec::from_iter(name.into_iter().flatten()).join("/"), container_state(container))
    };
    Some(with_unread(host, all.iter().map(entry).collect(), known))
}

/// The time of the start is part of the state, so that a restart between two looks is seen.
fn container_state(container: &Container) -> String {
    let parts = [
        Some(container.state.name().to_owned()),
        container.exit_code.map(|code| format!("code {code}")),
        container.oom_killed.filter(|was| *was).map(|_| "out of memory".to_owned()),
        container.health.filter(|health| *health == "unhealthy").map(str::to_owned),
        container.image.clone(),
        container.started_at.filter(|_| container.state.has_process()).map(|time| format!("started {time:.0}")),
        container.restarts.filter(|count| *count > 0).map(|count| format!("restart {count}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn cron_jobs(SurveyContext { host, .. }: &SurveyContext, known: &Inventory) -> Option<Inventory> {
    let entry = |job: cron::Job| {
        let (schedule, user) = (job.schedule.unwrap_or_default(), job.user.unwrap_or_default());
        let ignored = if job.ignored_because.is_empty() { "" } else { " (ignored)" };
        let state = format!("{schedule} as {user} in {}{ignored}", redact::text(&job.source.to_string_lossy()));
        Some((job.command?, state.trim_start().to_owned()))
    };
    Some(with_unread(host, joined(cron::jobs(host).into_iter().filter_map(entry)), known))
}
