//! Corrects the times of changes that were recorded while the clock was wrong.

use fleetmind_actors::history::Change;

/// A change, with the time that the clock showed if that was wrong.
#[derive(Debug)]
pub struct CorrectedChange {
    pub change: Change,
    pub clock_time: Option<i64>,
}

impl CorrectedChange {
    pub(super) fn uncorrected(change: Change) -> Self {
        Self { change, clock_time: None }
    }

    /// Moves the change by a later step that set the clock right.
    fn shift_by(&mut self, step: Step) {
        let Self { change, clock_time } = self;
        clock_time.get_or_insert(change.time);
        // A step's size is rounded, and must not put the change after the step.
        let time = change.time.saturating_add(step.size).min(step.to);
        change.not_before =
            change.not_before.map(|last_survey| time.saturating_sub(change.time.saturating_sub(last_survey)));
        change.time = time;
    }
}

#[derive(Clone, Copy)]
struct Step {
    index: usize,
    size: i64,
    to: i64,
}

impl Step {
    fn origin(self) -> i64 {
        self.to.saturating_sub(self.size)
    }
}

/// `changes` must be in the order of recording. Only a time that cannot be true is moved, since a step may also mean
/// that the host was paused and the earlier times were right.
pub(super) fn correct_for_clock_steps(changes: Vec<Change>, now: i64) -> Vec<CorrectedChange> {
    let step = |(index, change): (usize, &Change)| Some(Step { index, size: change.step_ms()?, to: change.time });
    let steps: Vec<Step> = changes.iter().enumerate().filter_map(step).collect();
    let mut all: Vec<CorrectedChange> = changes.into_iter().map(CorrectedChange::uncorrected).collect();
    // The clock fell behind a time that it had already shown, and was then stepped past it again.
    for (back, ahead) in steps.iter().zip(steps.iter().skip(1)) {
        if back.size < 0 && ahead.origin() < back.origin() && back.origin() <= ahead.to.saturating_add(1000) {
            for corrected in &mut all[back.index..ahead.index] {
                corrected.shift_by(*ahead);
            }
        }
    }
    for (index, corrected) in all.iter_mut().enumerate() {
        for step in &steps[steps.partition_point(|step| step.index <= index)..] {
            if corrected.change.time <= now {
                break;
            }
            corrected.shift_by(*step);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use fleetmind_actors::history::CLOCK_STEP;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn change(second: i64) -> Change {
        Change { time: second * 1000, ..Change::default() }
    }

    fn step(size: i64, to: i64) -> Change {
        Change { kind: CLOCK_STEP.to_owned(), subject: format!("{size:+} s"), ..change(to) }
    }

    fn seconds(changes: Vec<Change>, now: i64) -> Vec<i64> {
        correct_for_clock_steps(changes, now * 1000).iter().map(|corrected| corrected.change.time / 1000).collect()
    }

    #[test]
    fn what_came_before_a_pause_stays_where_it_was() {
        let changes = vec![change(10), step(-3, 20), change(21), step(5000, 5100), change(5200)];
        assert_eq!(seconds(changes, 6000), [10, 20, 21, 5100, 5200]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_clock_that_was_off_for_a_while_leaves_every_change_at_its_true_time(
            size in 100i64..2_000_000_000, sign in prop::sample::select(vec![-1, 1]),
        ) {
            let off = size * sign;
            let changes = vec![change(10), step(off, 20 + off), change(30 + off), step(-off, 40), change(50)];
            prop_assert_eq!(seconds(changes, 60), [10, 20, 30, 40, 50]);
        }
    }
}
