//! The idle I/O class, for the calling thread. Neither rustix nor nix has these two system calls.

use std::io;

use libc::{SYS_ioprio_get, SYS_ioprio_set, c_long};

use crate::answer::Gap;
use crate::host::Host;
use crate::host::denial::NEVER_IN_A_SNAP;
use crate::platform::snap::Snap;

/// With the id 0, this selects the calling thread.
const WHO_PROCESS: c_long = 1;
const IDLE: c_long = 3 << 13;

/// The worker gets its own priority back when this is dropped.
pub(super) struct Idle {
    before: c_long,
}

impl Idle {
    pub fn enter(host: &Host) -> Option<Self> {
        let entered = call(SYS_ioprio_get, 0).and_then(|before| call(SYS_ioprio_set, IDLE).map(|_| Self { before }));
        if let Err(error) = &entered {
            let fix = if Snap::current().is_some() { NEVER_IN_A_SNAP } else { "allow ioprio_set".into() };
            host.note(Gap::denied("idle I/O priority", format!("{error}, so the walk had the usual one"), fix));
        }
        entered.ok()
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        // Old kernels report "no class" with a level, which they then refuse.
        let _ = call(SYS_ioprio_set, self.before).or_else(|_| call(SYS_ioprio_set, 0));
    }
}

#[allow(unsafe_code)]
fn call(number: c_long, priority: c_long) -> io::Result<c_long> {
    // SAFETY: both calls take only integers.
    let result = unsafe { libc::syscall(number, WHO_PROCESS, 0, priority) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
