//! What to do about a source that may not be read, which depends on how this process is confined.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::thread::{CapabilitySet, capabilities};

use super::Host;
use crate::answer::Fix;
use crate::platform::program::{self, Argument, Program, Termination};
use crate::platform::snap::Snap;
use crate::platform::source::{PLUG_FOR_ROOTS_FILES, Privilege};
use crate::platform::sources;

/// Asking snapd starts a program, and a scan of processes meets thousands of denials.
const PLUGS_KEPT_FOR: Duration = Duration::from_secs(10);

pub const NEVER_IN_A_SNAP: Fix = Fix::None("a snap's confinement does not allow it, though the deb's does");

/// The plugs that snapd last reported as connected, and when it was asked.
#[derive(Default)]
pub(super) struct ConnectedPlugs(Mutex<Option<(Instant, Option<Vec<String>>)>>);

fn may_read_any_file() -> bool {
    let either = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(either))
}

impl Host<'_> {
    /// The fix for a read of `path` that was denied.
    pub(super) fn fix_denial(&self, path: &str) -> Fix {
        if let Some(connect) = self.connect_command(path) {
            return connect.into();
        }
        let source = sources::of_path(path);
        match (Snap::current(), may_read_any_file()) {
            (Some(_), false) if source.is_some_and(|source| source.plug().is_some()) => {
                self.command_for(PLUG_FOR_ROOTS_FILES).map_or("use sudo".into(), Fix::from)
            }
            (Some(_), _) => NEVER_IN_A_SNAP,
            (None, _) if rustix::process::geteuid().is_root() => {
                "a container's limits or a security module forbid it even to root; allow it there".into()
            }
            (None, true) => {
                "a server does not keep root, which this needs; use `sudo fleetmind call` on the host".into()
            }
            (None, false) => source.map_or(Privilege::ReadAnyFile, |source| source.needs).fix().into(),
        }
    }

    /// The command that connects the plug which opens `path`, if this is the snap and that plug is not connected.
    pub(super) fn connect_command(&self, path: &str) -> Option<String> {
        self.command_for(sources::of_path(path)?.plug()?)
    }

    fn command_for(&self, plug: &str) -> Option<String> {
        let command = format!("sudo snap connect {}:{plug}", Snap::current()?.name);
        match self.is_connected(plug) {
            Some(is_connected) => (!is_connected).then_some(command),
            None => Some(format!("if it is not yet connected: {command}")),
        }
    }

    fn is_connected(&self, plug: &str) -> Option<bool> {
        let cache = || self.machine.plugs.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cache().as_ref().is_none_or(|(at, _)| at.elapsed() > PLUGS_KEPT_FOR) {
            let plugs = self.ask_snapd();
            *cache() = Some((Instant::now(), plugs));
        }
        Some(cache().as_ref()?.1.as_ref()?.iter().any(|connected| connected == plug))
    }

    fn ask_snapd(&self) -> Option<Vec<String>> {
        let mut plugs = Vec::new();
        let keep = |line: &[u8]| {
            plugs.push(String::from_utf8_lossy(line).into_owned());
            ControlFlow::Continue(())
        };
        // snapctl gets only half of the time left, since the call's own work matters more than this advice.
        let give_up = Instant::now() + self.time_left() / 2;
        let arguments = ["is-connected", "--list"].map(Argument::Fixed);
        let run = program::run(Program::Snapctl, &arguments, || Instant::now() < give_up, keep).ok()?;
        (run.ending == Termination::Exited(Some(0))).then_some(plugs)
    }
}
