//! What is stored with each version of a file, beside its text.

use fleetmind_actors::history::FileVersion;
use serde::{Deserialize, Serialize};

/// Whether a version has a text, or why it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Kept,
    Absent,
    OutsideSet,
    TooLarge,
    NoRoom,
    NotWatched,
    #[default]
    #[serde(other)]
    Unread,
}

impl State {
    /// Why there is no text, said of the time of the version.
    pub fn why(self) -> &'static str {
        match self {
            Self::Kept | Self::Unread => "it could not be read then",
            Self::Absent => "there was no such file then",
            Self::OutsideSet => "it was not in the readable set then",
            Self::TooLarge => "it was too large for its versions to be kept",
            Self::NoRoom => "the history could not be written then",
            Self::NotWatched => "files were not being recorded then",
        }
    }
}

/// How the hidden values of two versions compare, when all else is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HiddenValues {
    Same,
    Differ,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub state: State,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified_ns: i64,
    /// The last look that found the version before this one. The first version of a file has none.
    pub last_look: Option<i64>,
    /// Versions that have the same id have the same bytes. No one can work it out from the bytes.
    pub contents_id: String,
    /// This version is known to differ from the one before it in hidden values alone.
    pub is_hidden_edit: bool,
}

impl Details {
    pub(super) fn without_text(state: State, last_look: Option<i64>) -> Self {
        Self { state, last_look, ..Self::default() }
    }

    /// Damaged details are those of a version that could not be read.
    pub(super) fn parse(stored: &str) -> Self {
        serde_json::from_str(stored).unwrap_or_default()
    }

    pub(super) fn into_version(self, path: &str, since: i64, text: Option<String>) -> FileVersion {
        FileVersion { path: path.to_owned(), since, details: serde_json::to_string(&self).unwrap_or_default(), text }
    }
}
