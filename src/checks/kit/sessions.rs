//! A database's sessions, in one form for every kind of server, and who is at the head of each queue for a lock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{Attempt, Identify, Identity, ServiceCheck, ServiceRun, TargetName, Unmeasured};
use crate::answer::Gap;
use crate::text::sql::{self, Dialect};

/// With statements of 1,000 characters, this many fit in what one connection may receive. Those that wait for a lock come
/// first, then those in a transaction.
pub const MOST_SESSIONS: usize = 2000;
pub const SESSION_STATES: [&str; 4] = ["blocked", "active", "idle_in_transaction", "idle"];
const TARGETS_AT_ONCE: usize = 8;

#[derive(Clone, Default)]
pub struct Session {
    pub target: String,
    pub id: u64,
    pub user: Option<String>,
    pub application: Option<String>,
    pub database: Option<String>,
    pub client: Option<String>,
    pub client_port: Option<u16>,
    pub state: Option<&'static str>,
    pub state_seconds: Option<f64>,
    pub waiting_for: Option<String>,
    pub waiting_seconds: Option<f64>,
    pub blocked_by: Vec<u64>,
    pub root: Option<u64>,
    pub blocks: usize,
    pub transaction_seconds: Option<f64>,
    /// As the server has it, data included. It leaves only through [`Self::statement`].
    pub(in crate::checks) raw_statement: Option<(Dialect, Arc<str>)>,
}

impl Session {
    pub fn statement(&self) -> Option<String> {
        let (dialect, text) = self.raw_statement.as_ref()?;
        Some(sql::without_literals(text, *dialect)).filter(|shape| !shape.is_empty())
    }
}

/// What one server has told, and what it has not.
#[derive(Default)]
pub struct Sessions {
    pub all: Vec<Session>,
    pub gaps: Vec<Gap>,
}

/// Each of a module's targets that has this name, or all of them, with its sessions. One with another name has none.
pub(super) async fn of<S: ServiceCheck>(
    service: Arc<S>,
    run: &ServiceRun,
    only: Option<&str>,
) -> Vec<(String, Option<Sessions>)> {
    let own = service.clone();
    let prepared = run.blocking(move || own.prepare()).await.and_then(|prepared| prepared);
    let ask = async |target: S::Target| {
        let Identity { name, label, .. } = target.identity();
        let name = name.unwrap_or(label);
        if only.is_some_and(|only| !only.eq_ignore_ascii_case(&name) && only != S::ABOUT.name) {
            return (name, None);
        }
        let asked = async {
            let prepared = prepared.as_ref().map_err(Unmeasured::clone)?;
            service.sessions(prepared, &target, Attempt { network: &run.network, deadline: run.deadline }).await
        };
        let (what, started) = (format!("the sessions of {name}"), Instant::now());
        let fix = format!("call check_run with the module {}", S::ABOUT.name);
        let only_gap = |gap| Sessions { gaps: vec![gap], ..Sessions::default() };
        let sessions = match timeout_at(run.deadline, Box::pin(asked)).await {
            Ok(Ok(sessions)) => complete(sessions, &name),
            Ok(Err(error)) => only_gap(Gap::failed(what, error.finding(TargetName(&name)).message, fix)),
            Err(_) => only_gap(Gap::timeout(what, format!("no answer within {:.1?}", started.elapsed()), fix)),
        };
        (name, Some(sessions))
    };
    stream::iter(service.targets()).map(ask).buffer_unordered(TARGETS_AT_ONCE).collect().await
}

fn complete(Sessions { mut all, mut gaps }: Sessions, target: &str) -> Sessions {
    if all.len() >= MOST_SESSIONS {
        let why = format!("{MOST_SESSIONS} are read, the idle ones last");
        gaps.push(Gap::truncated("some sessions", why, crate::answer::Fix::NONE));
    }
    gaps.iter_mut().for_each(|gap| gap.what = format!("{} of {target}", gap.what));
    let places: HashMap<u64, usize> = all.iter().enumerate().map(|(at, session)| (session.id, at)).collect();
    for at in 0..all.len() {
        let root = root_of(&all, &places, at);
        (all[at].root, all[at].target) = (root, target.to_owned());
        if let Some(root) = root.and_then(|root| places.get(&root)) {
            all[*root].blocks += 1;
        }
    }
    Sessions { all, gaps }
}

/// Where several sessions are in the way, the one whose transaction is oldest is followed. A deadlock has no root.
fn root_of(all: &[Session], places: &HashMap<u64, usize>, start: usize) -> Option<u64> {
    let find = |id: &u64| places.get(id).map(|at| &all[*at]);
    let age = |id: &u64| find(id).and_then(|session| session.transaction_seconds).unwrap_or(f64::MAX);
    let (mut current, mut seen) = (&all[start], HashSet::new());
    while seen.insert(current.id) {
        let unseen = current.blocked_by.iter().filter(|id| !seen.contains(*id));
        let next = unseen.max_by(|a, b| age(a).total_cmp(&age(b)))?;
        match find(next) {
            Some(session) if !session.blocked_by.is_empty() => current = session,
            _ => return Some(*next),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_leads_to_its_head_and_a_deadlock_to_no_one() {
        let session =
            |(id, blocked_by): (u64, &[u64])| Session { id, blocked_by: blocked_by.to_vec(), ..Session::default() };
        let all = [(1, &[][..]), (2, &[1]), (3, &[2]), (4, &[5]), (5, &[4]), (6, &[0])].map(session).to_vec();
        let all = complete(Sessions { all, gaps: Vec::new() }, "db").all;
        let expected = [(None, 2), (Some(1), 0), (Some(1), 0), (None, 0), (None, 0), (Some(0), 0)];
        assert_eq!(Vec::from_iter(all.iter().map(|session| (session.root, session.blocks))), expected);
    }
}
