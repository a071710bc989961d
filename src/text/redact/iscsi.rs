//! iscsiadm's settings, whose names and values are options of their own, in either order: `-n NAME -v VALUE`.

use std::ops::Range;

use super::Secrets;

#[derive(Default)]
pub(super) struct Settings {
    is_in_iscsiadm: bool,
    /// Whether the last name was a password's. This and `value` each wait until the other has been seen.
    is_password: Option<bool>,
    value: Option<Range<usize>>,
    pub secrets: Secrets,
}

impl Settings {
    /// Whether the last name that iscsiadm was given has had its value.
    pub fn is_between_settings(&self) -> bool {
        self.is_in_iscsiadm && self.is_password.is_none()
    }

    /// Reads the next word of the command, which begins at `start`.
    pub fn follow(&mut self, word: &str, start: usize, previous: &str) {
        self.is_in_iscsiadm |= word.ends_with("iscsiadm");
        if !self.is_in_iscsiadm {
            return;
        }
        let value_of = |short: &str, long: &str| {
            let attached = || word.strip_prefix(long)?.strip_prefix('=');
            (previous == short || previous == long).then_some(word).or_else(attached)
        };
        if let Some(name) = value_of("-n", "--name") {
            self.is_password = Some(name.contains(".password"));
        } else if let Some(value) = value_of("-v", "--value") {
            let is_given = !super::values::is_reference(value);
            let end = start + word.len();
            self.value = Some(end - if is_given { value.len() } else { 0 }..end);
        }
        if self.is_password.is_some() && self.value.is_some() {
            let is_password = self.is_password.take() == Some(true);
            if let Some(value) = self.value.take()
                && is_password
            {
                self.secrets.push(value);
            }
        }
    }
}
