//! The accounts for which cron starts no job.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::daemon::Flavour;
use super::{Job, Reader, Runner};
use crate::host::access::Stop;
use crate::host::users::{self, Dates, User};

impl Reader<'_> {
    /// True only if that is certain. A name that is not in /etc/passwd may be an account of a directory service.
    pub(super) fn is_no_account(&self, name: &str) -> bool {
        let is_unlisted = self.accounts.user(name).is_none();
        if is_unlisted {
            self.accounts.note_gaps(self.host);
        }
        is_unlisted && self.accounts.is_complete()
    }
}

/// Why PAM refuses the account. A locked password is no reason.
fn why_refused(dates: &Dates, now: Timestamp) -> Option<&'static str> {
    // A password is good for the whole of its last day.
    let is_past = |last_day: Timestamp| now.duration_since(last_day) >= SignedDuration::from_hours(24);
    if dates.expires_at.is_some_and(|expiry| expiry <= now) {
        Some("the user's account has expired")
    } else {
        dates.password_expires_at.is_some_and(is_past).then_some("the user's password has expired, or must be changed")
    }
}

pub(super) fn mark_refused(reader: &Reader, jobs: &mut [Job]) {
    let names: BTreeSet<&str> = jobs.iter().filter_map(|job| Some(job.invocation()?.user.as_str())).collect();
    let mut users: Vec<User> = names.into_iter().filter_map(|name| reader.accounts.user(name).cloned()).collect();
    if users.is_empty() {
        return;
    }
    reader.host.ignoring_absences(|| users::add_shadow(reader.host, &mut users));
    let (now, walker) = (Timestamp::now(), reader.walker.staying_local());
    let is_cronie = reader.daemon.flavour == Flavour::Cronie;
    for job in jobs {
        let Runner::Cron(invocation) = &job.runner else { continue };
        let Ok(index) = users.binary_search_by(|user| user.name.cmp(&invocation.user)) else { continue };
        let user = &users[index];
        // cronie does not ask PAM about root's jobs in the system's crontabs.
        if !(is_cronie && user.uid == 0 && job.source.starts_with("/etc")) {
            job.ignored_because.extend(why_refused(&user.dates, now).map(str::to_owned));
        }
        let lacks_home = || matches!(walker.follow(&user.home).end, Err(Stop::Missing(_)));
        if is_cronie && invocation.variables.home.is_none() && lacks_home() {
            job.ignored_because.push("the user's home directory does not exist".to_owned());
        }
    }
}
