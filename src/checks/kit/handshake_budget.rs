//! Limits how many MySQL handshakes are left unfinished. All modules, runs and processes of one user share the count.
//!
//! MySQL and MariaDB block an address once it has left `max_connect_errors` handshakes unfinished, 100 by default. Only
//! a login resets that count, and it never expires. So after five unfinished handshakes, the next must wait 15 seconds.
//! The wait doubles with every two further failures, which allows fewer than 50 in a year.
//!
//! The count comes from the ledger: a list of the events at each server, which processes share through a file in the
//! state directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::Unmeasured;
use crate::platform::confine::make_state_dir;

const FAILURES_BEFORE_BACKOFF: usize = 5;
const FIRST_WAIT_SECONDS: f64 = 15.0;
/// If a handshake takes this long, the ledger is saved at once, since the process may exit before the handshake ends.
const SAVE_AFTER: Duration = Duration::from_millis(250);
/// If a silent port has sent no MySQL greeting for this long, another service is assumed to have taken it.
const MOVED_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// A greeting's time is renewed only this often, so that a healthy server seldom causes a write.
const GREETING_PRECISION: SignedDuration = SignedDuration::from_hours(1);
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(2 * 365 * 24);
/// How long the `LeftEarly`, `Waited` and `OtherService` events are kept. They expire sooner than the others, because
/// target discovery keeps adding new addresses.
const PORT_EVENTS_KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The process has one ledger, since a server keeps one count for this node's address.
static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    path: None,
    is_file_usable: false,
    stored: BTreeSet::new(),
    entries: BTreeSet::new(),
    queues: BTreeMap::new(),
});

struct Ledger {
    path: Option<PathBuf>,
    /// True if the last attempt to read and write the file succeeded.
    is_file_usable: bool,
    /// The entries that the file held when it was last read or written.
    stored: BTreeSet<Entry>,
    entries: BTreeSet<Entry>,
    queues: BTreeMap<Server, Weak<tokio::sync::Mutex<()>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    server: Server,
    event: Event,
    at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The server sent MySQL's greeting. This is no failure.
    Greeted,
    /// A login was not finished.
    Login,
    /// A TLS handshake was not finished. These are counted apart, so that a target with broken TLS does not hold back
    /// the others on its server.
    Tls,
    /// The server last sent an error in place of its greeting.
    Refused,
    /// A connection to an unknown port was closed too early to tell whether the port is MySQL's.
    #[serde(rename = "unheard")]
    LeftEarly,
    /// A run of the checks delayed its result to wait for an unknown port's greeting.
    #[serde(rename = "awaited")]
    Waited,
    /// The wait ran to its end, and the port is not MySQL's.
    #[serde(rename = "heard_out")]
    OtherService,
}

impl Event {
    fn kept_for(self) -> SignedDuration {
        if matches!(self, Self::LeftEarly | Self::Waited | Self::OtherService) {
            PORT_EVENTS_KEPT_FOR
        } else {
            KEPT_FOR
        }
    }
}

pub enum HandshakeOutcome {
    LoggedIn,
    /// The server does not count this handshake as unfinished, even if it refused the login.
    Finished,
    /// No greeting came.
    Silent,
    BrokeOff(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Server(SocketAddr);

fn ledger() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ledger {
    /// The times of this event at the server, earliest first.
    fn times(&self, server: Server, event: Event) -> impl Iterator<Item = Timestamp> {
        let entry = |at| Entry { server, event, at };
        self.entries.range(entry(Timestamp::MIN)..=entry(Timestamp::MAX)).map(|entry| entry.at)
    }

    fn add(&mut self, server: Server, event: Event) -> Entry {
        let entry = Entry { server, event, at: Timestamp::now() };
        self.entries.insert(entry);
        entry
    }

    fn remove(&mut self, server: Server, events: &[Event]) {
        self.entries.retain(|entry| entry.server != server || !events.contains(&entry.event));
    }
}

impl Server {
    /// Identifies a server by the lowest of its addresses, since a name's addresses come in any order.
    pub fn at(peers: &[SocketAddr]) -> Self {
        Self(peers.iter().copied().min().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()))
    }

    /// The times of this event at the server, earliest first.
    pub fn times(self, event: Event) -> Vec<Timestamp> {
        ledger().times(self, event).collect()
    }

    pub fn record(self, event: Event) {
        ledger().add(self, event);
    }

    pub fn forget(self, events: &[Event]) {
        ledger().remove(self, events);
    }

    pub fn is_mysql(self) -> bool {
        ledger().times(self, Event::Greeted).next().is_some()
    }

    pub fn forget_mysql(self) {
        ledger().remove(self, &[Event::Greeted]);
    }

    pub fn record_greeting(self) {
        let mut ledger = ledger();
        if !ledger.times(self, Event::Greeted).any(|at| Timestamp::now().duration_since(at) < GREETING_PRECISION) {
            ledger.remove(self, &[Event::Greeted]);
            ledger.add(self, Event::Greeted);
        }
    }

    /// Records a greeting that came too late to be answered, which the server counts as an unfinished login.
    pub fn record_unanswered_greeting(self) {
        self.record_greeting();
        ledger().add(self, Event::Login);
    }
}

/// The right to make one handshake. Each server has only one permit, so that concurrent calls cannot exceed the budget.
pub struct HandshakePermit {
    server: Server,
    _held: OwnedMutexGuard<()>,
}

impl HandshakePermit {
    pub async fn take(server: Server) -> Result<Self, Unmeasured> {
        let queue = {
            let queues = &mut ledger().queues;
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(&server).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(server, Arc::downgrade(&queue));
            queue
        };
        let permit = Self { server, _held: queue.lock_owned().await };
        permit.allows(Event::Login).map(|()| permit)
    }

    pub fn allows(&self, event: Event) -> Result<(), Unmeasured> {
        let ledger = ledger();
        let times: Vec<Timestamp> = ledger.times(self.server, event).collect();
        let Some(next) = next_allowed(&times).filter(|next| *next > Timestamp::now()) else { return Ok(()) };
        let what =
            if event == Event::Tls { "TLS handshakes with it failed" } else { "handshakes with it were not finished" };
        let remedy = match ledger.path.as_ref().filter(|_| ledger.is_file_usable) {
            Some(path) => format!("delete {}", path.display()),
            None => "restart FleetMind".to_owned(),
        };
        Err(Unmeasured(format!(
            "{} {what}, and MySQL blocks an address for too many, so the next waits until {next:.0}; to try now, {remedy}",
            times.len()
        )))
    }

    /// Runs the handshake and records its outcome. It is recorded as unfinished before it starts, so that it still
    /// counts if it is cancelled.
    pub async fn count<T>(self, handshake: impl Future<Output = (HandshakeOutcome, T)>) -> T {
        let (server, mut handshake) = (self.server, pin!(handshake));
        let begun = ledger().add(server, Event::Login);
        let (ending, output) = match tokio::time::timeout(SAVE_AFTER, &mut handshake).await {
            Ok(ended) => ended,
            Err(_) => {
                tokio::task::spawn_blocking(save);
                handshake.await
            }
        };
        let mut ledger = ledger();
        let has_moved =
            ledger.times(server, Event::Greeted).all(|at| Timestamp::now().duration_since(at) > MOVED_AFTER);
        ledger.entries.remove(&begun);
        match ending {
            HandshakeOutcome::Finished => {}
            HandshakeOutcome::LoggedIn => ledger.remove(server, &[Event::Login, Event::Tls]),
            HandshakeOutcome::Silent if has_moved => ledger.remove(server, &[Event::Greeted]),
            HandshakeOutcome::Silent => _ = ledger.add(server, Event::Login),
            HandshakeOutcome::BrokeOff(event) => _ = ledger.add(server, event),
        }
        output
    }
}

/// When the next handshake may start, or `None` if there is no need to wait.
fn next_allowed(unfinished: &[Timestamp]) -> Option<Timestamp> {
    let beyond = unfinished.len().checked_sub(FAILURES_BEFORE_BACKOFF)?;
    let wait = FIRST_WAIT_SECONDS * (beyond as f64 / 2.0).exp2();
    Some(Timestamp::from_second(unfinished.last()?.as_second().saturating_add(wait as i64)).unwrap_or(Timestamp::MAX))
}

/// Names the directory of the ledger's file. Without a file that the user can write, the ledger lasts only as long as
/// the process.
pub fn keep_handshakes_in(state_dir: &Path) {
    ledger().path = Some(state_dir.join(format!("mysql-handshakes-{}.json", rustix::process::geteuid().as_raw())));
}

/// Writes what has changed, if anything has. It blocks.
pub fn save() {
    if has_changed() {
        sync();
    }
}

fn has_changed() -> bool {
    let ledger = ledger();
    ledger.entries != ledger.stored
}

/// Takes in what other processes have written, and writes what has changed here. It blocks.
pub fn sync() {
    let Some(path) = ledger().path.clone() else { return };
    let outcome = open(&path).and_then(|file| merge(&file));
    ledger().is_file_usable = outcome.is_ok();
}

/// Opens and locks the file. It is created only once there is something to keep. If an operator has deleted it, it is
/// created again, so that the merge sees that its entries are gone.
fn open(path: &Path) -> io::Result<File> {
    let is_needed = has_changed() || !ledger().stored.is_empty();
    if let Some(directory) = path.parent().filter(|_| is_needed) {
        make_state_dir(directory)?;
    }
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(is_needed).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path)?;
    // Root may share the directory with the service's user, who could put another file in this one's place.
    let found = file.metadata()?;
    if !found.is_file() || found.nlink() != 1 || found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    file.lock()?;
    Ok(file)
}

fn merge(file: &File) -> io::Result<()> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let found: BTreeSet<Entry> = serde_json::from_slice(&bytes).unwrap_or_default();
    let (stored, entries) = {
        let ledger = ledger();
        (ledger.stored.clone(), ledger.entries.clone())
    };
    let mut merged = apply_diff(&found, &stored, &entries);
    merged.retain(|entry| Timestamp::now().duration_since(entry.at) < entry.event.kept_for());
    if merged != found {
        let bytes = serde_json::to_vec(&merged)?;
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
    }
    // Other runs in this process may have changed the entries during the write, so their changes are applied on top.
    let mut ledger = ledger();
    ledger.entries = apply_diff(&merged, &entries, &ledger.entries);
    ledger.stored = merged;
    Ok(())
}

/// Applies to `base` the changes that turned `before` into `after`.
fn apply_diff(base: &BTreeSet<Entry>, before: &BTreeSet<Entry>, after: &BTreeSet<Entry>) -> BTreeSet<Entry> {
    &(base - &(before - after)) | &(after - before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_never_rests_leaves_under_fifty_in_a_year_and_is_slowed_little_at_first() {
        let count_within = |hours: i64| {
            let (mut times, mut now) = (Vec::new(), Timestamp::UNIX_EPOCH);
            while now < Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours) && times.len() < 1000 {
                times.push(now);
                now = next_allowed(&times).unwrap_or(now);
            }
            times.len()
        };
        assert!(count_within(1) > 15 && count_within(365 * 24) < 50, "{}", count_within(365 * 24));
        assert_eq!(next_allowed(&[Timestamp::UNIX_EPOCH; 500]), Some(Timestamp::MAX));
    }
}
