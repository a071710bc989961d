//! The lines in which two texts differ.

use std::time::Duration;

use similar::TextDiff;

/// After this long the comparison settles for a diff that is right, but may be longer than it need be.
const DEADLINE: Duration = Duration::from_millis(200);
const CONTEXT_LINES: usize = 3;

/// The hunks of a unified diff, without its two header lines. It is empty if the texts are the same.
pub fn unified(old: &str, new: &str) -> String {
    // Only a line feed ends a line, as for `diff` and `patch`. The library would also end one at a carriage return.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DEADLINE).newline_terminated(true).diff_slices(&old, &new);
    let mut hunks = String::new();
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        hunks += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            let end = if line.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            hunks += &format!("{}{}{end}", line.tag(), line.value());
        }
    }
    hunks
}

/// How many lines these hunks add, and how many they remove.
pub fn counts_in(hunks: &str) -> (usize, usize) {
    let marked = |mark| hunks.split('\n').filter(|line| line.starts_with(mark)).count();
    (marked('+'), marked('-'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn patch_turns_the_old_text_into_the_new(old in "([abc]?\r?\n){0,20}[ab]?\r?", new in "([abc]?\r?\n){0,20}[ab]?") {
            prop_assume!(old != new);
            let (directory, hunks) = (tempfile::tempdir().unwrap(), unified(&old, &new));
            std::fs::write(directory.path().join("file"), &old).unwrap();
            std::fs::write(directory.path().join("diff"), format!("--- file\n+++ file\n{hunks}")).unwrap();
            let mut patch = std::process::Command::new("patch");
            patch.args(["--binary", "--force", "--fuzz=0", "file", "diff"]).current_dir(directory.path());
            let output = patch.output().expect("scripts/setup installs patch");
            prop_assert!(output.status.success(), "{output:?} for {hunks}");
            prop_assert_eq!(&std::fs::read_to_string(directory.path().join("file")).unwrap(), &new);
            let (added, removed) = counts_in(&hunks);
            prop_assert_eq!(old.split_inclusive('\n').count() + added - removed, new.split_inclusive('\n').count());
        }
    }
}
