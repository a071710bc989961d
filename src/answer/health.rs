//! The statuses of findings, and their counts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The names of the statuses, worst first.
pub const STATUSES: [&str; 4] = ["ERROR", "BAD", "WARN", "OK"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    #[default]
    Ok,
    Warn,
    Bad,
    Error,
}

impl Status {
    pub fn name(self) -> &'static str {
        STATUSES[Self::Error as usize - self as usize]
    }
}

/// How many findings have each status.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub struct Summary {
    pub ok: usize,
    pub warn: usize,
    pub bad: usize,
    pub error: usize,
}

impl Summary {
    pub fn counts(self) -> [(Status, usize); 4] {
        [(Status::Error, self.error), (Status::Bad, self.bad), (Status::Warn, self.warn), (Status::Ok, self.ok)]
    }

    pub fn add(&mut self, status: Status, count: usize) {
        let total = match status {
            Status::Ok => &mut self.ok,
            Status::Warn => &mut self.warn,
            Status::Bad => &mut self.bad,
            Status::Error => &mut self.error,
        };
        *total = total.saturating_add(count);
    }

    pub fn worst(self) -> Status {
        self.counts().into_iter().find(|(_, count)| *count > 0).map_or(Status::Ok, |(status, _)| status)
    }
}
