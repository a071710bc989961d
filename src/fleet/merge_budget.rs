//! One budget for the memory of all the merges that this node runs at once.

use std::cell::Cell;

use tokio::sync::Notify;

/// With this, a node stays well within the 256 MiB that its service is allowed.
pub const BUDGET_BYTES: usize = 96 << 20;
/// Merges that are expected to be large start only while they fit in this. The rest is left for small ones, and for
/// those that turn out larger than expected.
const STARTING_BYTES: usize = BUDGET_BYTES / 2;

#[derive(Default)]
pub struct MergeBudget {
    used: Cell<usize>,
    on_release: Notify,
}

/// A part of the budget, which goes back when this is dropped.
pub struct Reservation<'b> {
    budget: &'b MergeBudget,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OverBudget {
    /// The merge would not fit even if it were the only one.
    Alone,
    WithOthers,
}

impl MergeBudget {
    /// Waits until there is room. A merge that expects nothing never waits.
    pub async fn reserve(&self, expected_bytes: usize) -> Reservation<'_> {
        let bytes = expected_bytes.min(STARTING_BYTES * 3 / 4);
        while bytes > 0 && self.used.get() + bytes > STARTING_BYTES {
            self.on_release.notified().await;
        }
        self.used.set(self.used.get() + bytes);
        Reservation { budget: self, bytes }
    }
}

impl Reservation<'_> {
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let more = bytes.saturating_sub(self.bytes);
        if bytes > BUDGET_BYTES {
            return Err(OverBudget::Alone);
        }
        if self.budget.used.get() + more > BUDGET_BYTES {
            return Err(OverBudget::WithOthers);
        }
        self.budget.used.set(self.budget.used.get() + more);
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.used.set(self.budget.used.get() - self.bytes);
        self.budget.on_release.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn large_merges_take_turns_small_ones_pass_and_none_outgrows_the_budget() {
        let budget = MergeBudget::default();
        let mut first = budget.reserve(usize::MAX).now_or_never().unwrap();
        let mut second = pin!(budget.reserve(usize::MAX));
        assert!(second.as_mut().now_or_never().is_none());
        let mut small = budget.reserve(0).now_or_never().unwrap();
        assert_eq!(first.grow_to(BUDGET_BYTES + 1), Err(OverBudget::Alone));
        assert_eq!([first.grow_to(BUDGET_BYTES - 10), small.grow_to(10)], [Ok(()); 2]);
        assert_eq!(small.grow_to(11), Err(OverBudget::WithOthers));
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
