//! The kernel's clocks.

use jiff::Timestamp;
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::denial::NEVER_IN_A_SNAP;
use super::{Cause, Host, ReadError, rounded};
use crate::answer::Gap;
use crate::platform::snap::Snap;

/// The kernel's bound on the error grows by half a millisecond each second, up to this, until a time service resets it.
/// It tells more than the flag STA_UNSYNC, which chrony leaves set unless it also keeps the hardware clock.
pub const UNSYNCHRONISED_MS: f64 = 16_000.0;

/// Reads a clock in microseconds, the unit that systemd and the kernel log use.
pub(super) fn microseconds(id: ClockId) -> u64 {
    let time = clock_gettime(id);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// When the kernel started, by the wall clock as it is set now.
pub(super) fn boot_time() -> Option<Timestamp> {
    // A pause between the two readings makes their difference too large, so the least of a few is taken.
    let difference = |_| {
        let since_boot = microseconds(ClockId::Boottime);
        microseconds(ClockId::Realtime).checked_sub(since_boot)
    };
    Timestamp::from_millisecond(((0..4).filter_map(difference).min()? / 1000).try_into().ok()?).ok()
}

pub fn max_error_ms(host: &Host) -> Option<f64> {
    if Snap::current().is_some() {
        // This counts as absent and not as denied, or no snap could ever be healthy.
        let why = "not present in a snap: only the plug that may set the clock may ask for its state";
        host.note(Gap::absent("the clock's state", why, NEVER_IN_A_SNAP));
        return None;
    }
    // This works under a host root too if /proc is the running kernel's, since containers share the kernel's clock.
    let bound =
        if host.machine.has_kernel_proc { max_error_microseconds().map_err(Cause::from) } else { Err(Cause::Missing) };
    let bound =
        host.known("the clock's state", bound.map_err(|cause| ReadError { source: "adjtimex".into(), cause }))?;
    Some(rounded(bound / 1e3, 1))
}

#[allow(unsafe_code)] // rustix does not wrap adjtimex(2).
fn max_error_microseconds() -> Result<f64, Errno> {
    // SAFETY: `timex` is all integers, so zeros are a valid one. With `modes` zero the call only fills it in.
    let (outcome, state) = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut state), state)
    };
    let failure = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    if outcome < 0 { Err(failure()) } else { Ok(state.maxerror as f64) }
}
