//! Reads the kernel's recent messages, for the check modules that base findings on them.

use std::ops::ControlFlow;

use jiff::{SignedDuration, Timestamp};

use crate::host::Host;
use crate::host::logs::kernel::{self, Coverage};
use crate::host::logs::{Entry, Window};

/// Calls `each` with the messages of the last `seconds`, newest first.
pub fn each_message(host: &Host, seconds: u32, mut each: impl FnMut(&str, &Entry)) -> Coverage {
    let since = Timestamp::now().checked_sub(SignedDuration::from_secs(seconds.into())).ok();
    let mut offer = |entry: Entry| {
        each(entry.message.as_deref().unwrap_or_default(), &entry);
        ControlFlow::Continue(())
    };
    let (window, clock) = (Window { since, ..Window::default() }, kernel::Clock::of(host));
    kernel::read_with_coverage(host, &window, &clock, &mut offer)
}

/// The words that a finding adds if the message that it quotes may be older than the window.
pub fn time_caveat(entry: &Entry) -> &'static str {
    if entry.may_be_older { " (or earlier: the kernel's clock cannot tell)" } else { "" }
}
