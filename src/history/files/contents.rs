//! Reads a file for the recorder, and compares it with its last version.

use std::path::Path;

use fleetmind_actors::history::{Access, Reader, StoreError};

use super::version::{Details, State};
use crate::history;
use crate::host::Host;
use crate::host::config_tree::Entry;
use crate::host::fingerprint::Fingerprint;
use crate::host::readable::{self, Kind, ReadableFile, Reason};
use crate::text::{diff, redact};

const MAX_VERSION_BYTES: u64 = 256 << 10;
/// No text is kept while this much waits to be written, as it does when the store's disk is full.
const MAX_UNWRITTEN_BYTES: usize = 8 << 20;

pub(super) fn unwritten_bytes(host: &Host) -> usize {
    if let Access::Own { backlog, .. } = host.history() { backlog.version_bytes() } else { 0 }
}

/// Opens a file whose text is to be kept, or says why it is not. Only for a file that a service names is it worth
/// asking what else could bring it into the set.
pub(super) fn open<'h>(host: &'h Host<'h>, path: &str, is_of_service: bool) -> Result<ReadableFile<'h>, State> {
    let open = if is_of_service { readable::open } else { readable::open_configuration };
    match open(host, Path::new(path)) {
        Ok(file) if file.kind.is_log() => Err(State::OutsideSet),
        // The path has become a link since the sweep. Another file's text must not be kept under it.
        Ok(file) if file.path != Path::new(path) => Err(State::Unread),
        Ok(file) if file.stat.size_bytes > MAX_VERSION_BYTES => Err(State::TooLarge),
        Ok(file) => Ok(file),
        Err(refusal) => Err(match refusal.reason {
            Reason::TooLarge => State::TooLarge,
            Reason::Unreadable(_) | Reason::Changing | Reason::NoProc => State::Unread,
            _ => State::OutsideSet,
        }),
    }
}

/// Redacts a stored text by today's rules, as the file's own text would be.
pub(super) fn redacted_again(file: &ReadableFile, text: &str) -> String {
    if file.kind == Kind::EnvironmentFile { redact::environment_file(text) } else { redact::config(&file.path, text) }
}

/// A file's newest version.
pub(super) struct Last {
    pub since: i64,
    pub details: Details,
    pub text: Option<String>,
}

impl Last {
    pub fn of(reader: &Reader, path: &str, with_text: bool) -> Result<Option<Self>, StoreError> {
        let Some(head) = reader.versions(path)?.pop() else { return Ok(None) };
        let text = if with_text { reader.version_text(&head)? } else { None };
        Ok(Some(Self { since: head.since, details: Details::parse(&head.details), text }))
    }

    pub fn read(host: &Host, path: &str) -> Option<Self> {
        history::read(host, |reader| Self::of(reader, path, true)).flatten()
    }
}

/// How a file's contents differ from its last version's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Edit {
    None,
    Lines {
        added: usize,
        removed: usize,
    },
    HiddenValues,
    /// The bytes differ, but are the same text.
    Encoding,
    /// It was written while no daemon ran, and its redacted text is the same.
    AtMostHiddenValues,
    /// It was written, and there are not two texts to compare.
    Written,
}

/// A file as it is now.
pub(super) struct Contents {
    pub state: State,
    pub text: Option<String>,
    pub fingerprint: Option<Fingerprint>,
}

impl Contents {
    pub fn of(host: &Host, opened: &Result<ReadableFile, State>) -> Self {
        let without_text = |state| Self { state, text: None, fingerprint: None };
        match opened.as_ref().map(|file| (file, file.redacted_text())) {
            Ok(_) if unwritten_bytes(host) > MAX_UNWRITTEN_BYTES => without_text(State::NoRoom),
            Ok((file, Ok(text))) => Self { state: State::Kept, text: Some(text), fingerprint: Fingerprint::of(file) },
            Ok((_, Err(_))) => without_text(State::OutsideSet),
            Err(state) => without_text(*state),
        }
    }

    /// `known` is the fingerprint of the last version, if this process took it. `was_written` goes by the file's time.
    pub fn edit(
        &self,
        file: Option<&ReadableFile>,
        last: Option<&Last>,
        known: Option<Fingerprint>,
        was_written: bool,
    ) -> Edit {
        let have_same_bytes = known.zip(self.fingerprint).map(|(before, after)| before == after);
        if have_same_bytes == Some(true) {
            return Edit::None;
        }
        let (Some(file), Some(old), Some(new)) = (file, last.and_then(|last| last.text.as_ref()), &self.text) else {
            return if was_written || have_same_bytes.is_some() { Edit::Written } else { Edit::None };
        };
        // A new rule of redaction is no edit.
        let (added, removed) =
            if old == new { (0, 0) } else { diff::counts_in(&diff::unified(&redacted_again(file, old), new)) };
        match (have_same_bytes, new.contains(redact::REDACTED)) {
            _ if added + removed > 0 => Edit::Lines { added, removed },
            (Some(_), true) => Edit::HiddenValues,
            (Some(_), false) => Edit::Encoding,
            (None, true) if was_written => Edit::AtMostHiddenValues,
            (None, _) => Edit::None,
        }
    }

    pub fn details(&self, entry: &Entry, last: Option<&Last>, edit: Edit, last_look: Option<i64>) -> Details {
        let same_id = last.filter(|last| edit == Edit::None && last.details.state == State::Kept);
        let new_id = || self.fingerprint.map(Fingerprint::id).unwrap_or_default();
        Details {
            state: self.state,
            mode: entry.mode,
            uid: entry.uid,
            gid: entry.gid,
            modified_ns: entry.modified_ns,
            last_look,
            contents_id: same_id.map_or_else(new_id, |last| last.details.contents_id.clone()),
            is_hidden_edit: edit == Edit::HiddenValues,
        }
    }
}
