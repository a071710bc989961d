//! Signs: what often explains a fault, but is none by itself. The overview lists them all, and the module `signs` makes
//! findings of those that the config gives a status.

pub mod groups;
pub mod network;
pub mod processes;
pub mod software;
pub mod waits;

use serde_json::Value;

use crate::answer::Call;

pub struct Sign {
    /// Its key in the config, and its finding's aspect.
    pub kind: &'static str,
    /// Its finding's target. It holds no pid, so that it stays the same while the sign lasts.
    pub target: String,
    pub message: String,
    /// True if it points at what is in trouble, and not only at a symptom.
    pub names_culprit: bool,
    pub next: Call,
}

impl Sign {
    fn symptom(kind: &'static str, target: &str, message: String, (tool, arguments): (&'static str, Value)) -> Self {
        Self { kind, target: target.to_owned(), message, names_culprit: false, next: Call::new(tool, arguments) }
    }

    fn culprit(kind: &'static str, target: &str, message: String, call: (&'static str, Value)) -> Self {
        Self { names_culprit: true, ..Self::symptom(kind, target, message, call) }
    }
}
