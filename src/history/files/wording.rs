//! The `before` and `after` of a file's change. They never hold a file's text, since a change stays listed after its
//! file has left the readable set.

use fleetmind_actors::history::Change;

use super::contents::Edit;
use crate::host::config_tree::{Entry, EntryKind};
use crate::host::{Host, users};

const EDITED: &str = "edited: +";
const CREATED: &str = "created";
const NOT_KEPT: &str = "its text is not kept";

/// Whether `read_file` can show this change of a file as a diff.
pub fn has_diff(change: &Change) -> bool {
    let after = change.after.as_deref().unwrap_or_default();
    (after.starts_with(EDITED) || after.starts_with(CREATED)) && !after.contains(NOT_KEPT)
}

/// Whether a program would read something else after this change of a file. A new mode or owner is not enough.
pub fn is_of_contents(change: &Change) -> bool {
    let after = change.after.as_deref().unwrap_or_default();
    !["mode", "owner", "no longer"].iter().any(|start| after.starts_with(start))
}

fn owner(host: &Host, entry: &Entry) -> String {
    format!("{}:{}", host.user_name(entry.uid), users::group_name(host, entry.gid))
}

fn summary(host: &Host, entry: &Entry) -> String {
    match &entry.kind {
        EntryKind::File => format!("file, {:04o} {}", entry.mode, owner(host, entry)),
        EntryKind::Directory => format!("directory, {:04o} {}", entry.mode, owner(host, entry)),
        EntryKind::Link(target) => format!("link to {target}"),
    }
}

fn of_edit(edit: Edit, has_text: bool) -> Option<String> {
    Some(match edit {
        Edit::None => return None,
        Edit::Lines { added, removed } => format!("{EDITED}{added} -{removed} lines"),
        Edit::HiddenValues => "edited: only hidden values".to_owned(),
        Edit::Encoding => "edited: only bytes that are not text".to_owned(),
        Edit::AtMostHiddenValues => "written: at most its hidden values differ".to_owned(),
        Edit::Written if has_text => "written: its earlier text is not kept".to_owned(),
        Edit::Written => format!("written: {NOT_KEPT}"),
    })
}

/// What happened to a file's contents, beside what its entry shows.
pub(super) struct Outcome {
    pub edit: Edit,
    pub has_text: bool,
    pub has_left_set: bool,
}

/// Returns `None` if nothing worth telling has changed. A directory that comes or goes is told by its files.
pub(super) fn states(host: &Host, [old, new]: [Option<&Entry>; 2], outcome: &Outcome) -> Option<[Option<String>; 2]> {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) if old.kind == new.kind => (old, new),
        (Some(only), None) | (None, Some(only)) if only.kind == EntryKind::Directory => return None,
        (None, Some(new)) if new.kind == EntryKind::File => {
            let kept = if outcome.has_text { String::new() } else { format!("; {NOT_KEPT}") };
            return Some([None, Some(format!("{CREATED}, {:04o} {}{kept}", new.mode, owner(host, new)))]);
        }
        _ => return Some([old, new].map(|entry| Some(summary(host, entry?)))),
    };
    let (mut before, mut after) = (Vec::new(), Vec::from_iter(of_edit(outcome.edit, outcome.has_text)));
    if old.mode != new.mode {
        before.push(format!("mode {:04o}", old.mode));
        after.push(format!("mode {:04o}", new.mode));
    }
    if (old.uid, old.gid) != (new.uid, new.gid) {
        before.push(format!("owner {}", owner(host, old)));
        after.push(format!("owner {}", owner(host, new)));
    }
    if outcome.has_left_set {
        after.push("no longer in the readable set".to_owned());
    }
    // An absent `before` would mean that the file is new.
    let before = if before.is_empty() { "file".to_owned() } else { before.join(", ") };
    (!after.is_empty()).then(|| [Some(before), Some(after.join(", "))])
}
