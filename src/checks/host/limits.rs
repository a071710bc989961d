use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ANY_USER, HOST, HostCheck, Scope};
use crate::checks::finding::{Scale, Subject, percent};
use crate::checks::module::{About, Settings};
use crate::host::sysctl::Parameter;
use crate::host::{load, network};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    /// Share of a table that is in use, for WARN.
    #[schemars(range(max = 100))]
    warn_pct: f64,
    /// The same, for BAD.
    #[schemars(range(max = 100))]
    crit_pct: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { warn_pct: 80.0, crit_pct: 95.0 }
    }
}

impl Settings for Limits {
    const ABOUT: &'static About = &About {
        name: "limits",
        summary: "The kernel's tables of file handles, process ids and tracked connections.",
        symptoms: &[
            "WARN or BAD: a table is nearly full. When it is, opens, forks or new connections fail on the whole host.",
        ],
        needs: ANY_USER,
        grant: None,
    };
}

impl HostCheck for Limits {
    fn run(&self, scope: &mut Scope) {
        let host = scope.host;
        let files = load::file_handles(host).map(|handles| (handles.open, handles.most));
        let holders = json!({"sort": "-open_files", "fields": ["pid", "name", "unit", "open_files"], "limit": 10});
        self.judge(scope, "file_handles", files, ("list_processes", holders));

        // Each thread takes an id, and counts against both limits.
        let limit = |name| Parameter::named(name).numbers(host).map(|[most]| most);
        // A snap may not read the second. The finding then says so.
        let most = || {
            let ids: u64 = limit("kernel.pid_max")?;
            Some(limit("kernel.threads-max").map_or(ids, |threads| ids.min(threads)))
        };
        let tasks = load::total_tasks(host).and_then(|tasks| Some((tasks, most()?)));
        let spawners = json!({"group_by": ["name"], "fields": ["sum(threads)"], "sort": "-sum(threads)", "limit": 10});
        self.judge(scope, "pids", tasks, ("list_processes", spawners));

        let tracked = network::conntrack(host).map(|table| (table.count, table.max));
        if tracked.is_none() {
            return scope.does_not_apply(Subject(HOST, "conntrack"));
        }
        self.judge(
            scope,
            "conntrack",
            tracked,
            ("list_sockets", json!({"group_by": ["remote_address", "state"], "limit": 10})),
        );
    }
}

impl Limits {
    fn judge(
        &self,
        scope: &mut Scope,
        aspect: &'static str,
        table: Option<(u64, u64)>,
        (tool, arguments): (&'static str, Value),
    ) {
        let subject = Subject(HOST, aspect);
        let Some((used, most)) = table else { return scope.failed_unless_absent(subject) };
        let unread: Vec<String> = scope.host.gaps().into_iter().map(|note| note.what).collect();
        scope.keep_notes();
        // A limit of zero is none.
        let Some(share) = percent(used as f64, most as f64) else { return };
        let mut message = format!("{}: {used} of {most} are in use, {share}%", aspect.replace('_', " "));
        if !unread.is_empty() {
            message += &format!("; {} cannot be read, and may be lower", unread.join(", "));
        }
        scope.add(
            subject
                .measures(share, Scale::rising("percent", self.warn_pct, self.crit_pct), message)
                .then(tool, arguments),
        );
    }
}
