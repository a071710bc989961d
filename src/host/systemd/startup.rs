//! When each unit last started, and how long that took.

use rustix::time::ClockId;

use super::boot::{self, BootSpan};
use super::properties::Properties;
use super::{seconds, units};
use crate::host::Host;
use crate::host::clock;

const BEGAN: &str = "InactiveExitTimestampMonotonic";
const BECAME_ACTIVE: &str = "ActiveEnterTimestampMonotonic";
const BECAME_INACTIVE: &str = "InactiveEnterTimestampMonotonic";

#[derive(Clone)]
pub struct Startup {
    pub unit: String,
    /// The unit has a start job that is running or waiting.
    pub is_pending: bool,
    pub(super) began: Option<u64>,
    pub(super) became_active: Option<u64>,
    took: Option<u64>,
    pub(super) boot: BootSpan,
}

impl Startup {
    pub(super) fn new(unit: &str, is_pending: bool, times: &Properties, boot: BootSpan, now: u64) -> Self {
        let began = times.microseconds_of(BEGAN);
        let since_began = |name| times.microseconds_of(name)?.checked_sub(began?);
        // A oneshot service, or one that failed, ends its start without becoming active.
        let so_far = || now.checked_sub(began.filter(|_| is_pending)?);
        let took = since_began(BECAME_ACTIVE).or_else(|| since_began(BECAME_INACTIVE)).or_else(so_far);
        Self {
            unit: unit.to_owned(),
            is_pending,
            began,
            became_active: times.microseconds_of(BECAME_ACTIVE),
            took,
            boot,
        }
    }

    /// Absent for a unit that starts in no time, as a target does.
    pub fn init_seconds(&self) -> Option<f64> {
        self.took.filter(|took| *took > 0).map(seconds)
    }

    pub fn started_at_seconds(&self) -> Option<f64> {
        self.began?.checked_sub(self.boot.userspace).map(seconds)
    }

    pub fn active_at_seconds(&self) -> Option<f64> {
        self.became_active?.checked_sub(self.boot.userspace).map(seconds)
    }

    /// Whether the unit began to start in the initrd.
    pub fn is_before_userspace(&self) -> bool {
        self.began.is_some_and(|began| began < self.boot.userspace)
    }

    pub fn is_after_boot(&self) -> bool {
        self.began.zip(self.boot.finish).is_some_and(|(began, finish)| began > finish)
    }
}

/// Returns the start of every loaded unit. A timestamp is fetched only for the units whose earlier timestamps do not
/// settle the duration.
pub fn startups(host: &Host) -> Option<Vec<Startup>> {
    let (boot, units) = (boot::span(host)?, units::list(host)?);
    let mut times: Vec<Properties> = units.iter().map(|_| Properties::default()).collect();
    let mut fetch = |name: &str, is_needed: &dyn Fn(&Properties) -> bool| {
        let (objects, slots): (Vec<_>, Vec<_>) = (units.iter().zip(&mut times))
            .filter(|(_, known)| is_needed(known))
            .map(|(unit, known)| ((unit.path.as_str(), "Unit"), known))
            .unzip();
        for (known, found) in slots.into_iter().zip(Properties::read(host, &objects, &[name])?) {
            known.merge(found);
        }
        Some(())
    };
    fetch(BEGAN, &|_| true)?;
    fetch(BECAME_ACTIVE, &|known| known.microseconds_of(BEGAN).is_some())?;
    fetch(BECAME_INACTIVE, &|known| known.microseconds_of(BECAME_ACTIVE) < known.microseconds_of(BEGAN))?;
    let now = clock::microseconds(ClockId::Monotonic);
    let startup = |(unit, times): (&units::Unit, &Properties)| {
        let is_pending = unit.job.as_ref().is_some_and(|(kind, _)| kind == "start") && unit.sub_state != "auto-restart";
        Startup::new(&unit.name, is_pending, times, boot, now)
    };
    // What started before a soft reboot belongs to the boot before.
    let is_of_this_boot = |startup: &Startup| !(boot.is_soft_reboot && startup.is_before_userspace());
    Some(units.iter().zip(&times).map(startup).filter(is_of_this_boot).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn startup(is_pending: bool, times: &[(&str, u64)]) -> Startup {
        Startup::new(
            "a",
            is_pending,
            &Properties::of(times),
            BootSpan { userspace: 4_000_000, finish: Some(9_000_000), is_soft_reboot: false },
            20_000_000,
        )
    }

    #[test]
    fn a_unit_from_the_initrd_has_its_duration_and_no_wrapped_offset() {
        let early = startup(false, &[(BEGAN, 3_000_000), (BECAME_ACTIVE, 3_200_000)]);
        assert_eq!((early.init_seconds(), early.is_before_userspace()), (Some(0.2), true));
        assert_eq!((early.started_at_seconds(), early.active_at_seconds()), (None, None));
    }

    #[test]
    fn a_start_ends_when_the_unit_is_active_or_has_stopped_or_not_yet() {
        let oneshot = startup(false, &[(BEGAN, 5_000_000), (BECAME_ACTIVE, 0), (BECAME_INACTIVE, 6_000_000)]);
        assert_eq!((oneshot.init_seconds(), oneshot.is_after_boot()), (Some(1.0), false));
        let again = startup(true, &[(BEGAN, 15_000_000), (BECAME_ACTIVE, 5_000_000), (BECAME_INACTIVE, 6_000_000)]);
        assert_eq!((again.init_seconds(), again.is_after_boot()), (Some(5.0), true));
    }
}
