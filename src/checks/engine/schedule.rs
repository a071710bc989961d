//! Runs each module at its interval, whether or not anyone asks.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Checks, Starter};

/// The config is read at least this often, so that an edit is noticed even if nothing is due.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How soon it is read again while there is none to go by.
const PAUSE_WITHOUT_CONFIG: Duration = Duration::from_secs(5);

impl Checks {
    /// Starts the schedule, which lasts as long as the process. It must be called within an actix system.
    pub fn keep_running(self: &Rc<Self>) {
        self.is_scheduled.set(true);
        let checks = self.clone();
        actix::spawn(async move {
            let mut due = HashMap::new();
            loop {
                // A config that cannot be used is a finding, and the last one that could stays in force.
                let _ = checks.load().await;
                let next = checks.start_due(&mut due);
                // The wait ends at the next turn, or when the config has changed.
                let _ = tokio::time::timeout_at(next.into(), checks.has_changed.notified()).await;
            }
        });
    }

    /// Starts the modules whose turn has come, and returns when the next one's does.
    fn start_due(self: &Rc<Self>, due: &mut HashMap<&'static str, Instant>) -> Instant {
        let now = Instant::now();
        let mut next = now + if self.config().is_some() { LONGEST_PAUSE } else { PAUSE_WITHOUT_CONFIG };
        let mut earlier = std::mem::take(due);
        for runs in self.modules() {
            let (name, Some(interval)) = (runs.module.about.name, runs.module.interval) else { continue };
            // A turn that was set before the settings changed, or for a longer interval, no longer holds.
            let turn = earlier.remove(name).filter(|turn| runs.last_start().is_some() && *turn <= now + interval);
            let turn = match turn.filter(|turn| *turn > now) {
                Some(turn) => turn,
                None => {
                    // A caller's run that has only just begun serves as this turn's.
                    if runs.last_start().is_none_or(|last| last.elapsed() >= interval / 10) {
                        runs.start(self, Starter::schedule());
                    }
                    now + interval
                }
            };
            due.insert(name, turn);
            next = next.min(turn);
        }
        next
    }
}
