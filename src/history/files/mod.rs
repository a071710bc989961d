//! The past of configuration: the changes of config files, and their redacted versions.
//!
//! A sweep compares each file's times, mode and owner with the last sweep's. Only a file that differs is opened, and
//! only through `host::readable`.

mod contents;
mod inventory;
mod places;
mod recorded;
mod sweep;
mod version;
mod watch;
mod wording;

pub use recorded::{Past, Version, at, hidden_values};
pub use version::{HiddenValues, State};
pub(super) use watch::FileWatch;
pub use wording::{has_diff, is_of_contents};
