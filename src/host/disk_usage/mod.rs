//! What takes up the room under a path. Directories are listed and their entries are asked for their sizes; no file
//! is opened, and no link is followed.

mod holders;
mod largest;
mod mapped;
mod priority;
mod start;
mod walk;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

pub use holders::{Deleted, Holder, Holders};
pub use mapped::Mapped;
pub use start::{PathError, normalised};

use super::{Host, mount_table};
use crate::answer::Gap;

pub const KINDS: [&str; 4] = ["directory", "file", "symlink", "special"];

/// A file, or a directory with all that is below it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: &'static str,
    /// The path that was asked for is at 0.
    pub depth: usize,
    pub inode: u64,
    pub uid: u32,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// The space that its blocks take on disk.
    pub size_bytes: u64,
    pub apparent_bytes: u64,
    /// This counts everything but directories.
    pub files: u64,
    pub inodes: u64,
    modified_second: i64,
}

pub struct Usage {
    /// The largest entries, unsorted.
    pub entries: Vec<Entry>,
    /// True if everything under the path was counted, and counted once.
    pub is_complete: bool,
    /// Mount points and subvolumes that were not entered.
    pub skipped: Vec<PathBuf>,
    pub holders: Option<Holders>,
    /// What `holders` lacks. These are kept apart, since they say nothing of the sizes.
    pub holder_gaps: Vec<Gap>,
}

impl Totals {
    pub fn modified_at(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.modified_second).ok()
    }

    fn add(&mut self, other: Self) {
        self.size_bytes = self.size_bytes.saturating_add(other.size_bytes);
        self.apparent_bytes = self.apparent_bytes.saturating_add(other.apparent_bytes);
        self.files += other.files;
        self.inodes += other.inodes;
        self.modified_second = self.modified_second.max(other.modified_second);
    }
}

/// `path` must be [`normalised`]. Everything is counted, but nothing deeper than `depth` is listed. If it returns
/// `None`, a gap says why.
pub fn measure(host: &Host, path: &Path, depth: usize) -> Result<Option<Usage>, PathError> {
    let mounts = host.known("mount points", mount_table::read(host)).unwrap_or_default();
    let Some(start) = start::find(host, path, &mounts)? else { return Ok(None) };
    // The holders are found first, since the walk may use all the time that is left.
    let earlier_gaps = host.take_gaps();
    let holders = Holders::find(host, start.device(), start::whole_device(path, &mounts).unwrap_or(start.device()));
    let holder_gaps = host.take_gaps();
    earlier_gaps.into_iter().for_each(|gap| host.note(gap));
    let _priority = priority::Idle::enter(host);
    let walked = walk::run(host, path, &start, depth, &mounts);
    let (entries, largest_omitted) = walked.largest.finish();
    if let Some(bytes) = largest_omitted {
        let what = format!("entries of up to {bytes} bytes, which are counted but not listed, or matched by where");
        let general = "the smaller entries, which are counted but not listed, or matched by where";
        host.note(Gap::for_size(what, "ask for a deeper path, or pass depth").in_general(general));
    }
    Ok(Some(Usage { entries, is_complete: walked.is_complete, skipped: walked.skipped, holders, holder_gaps }))
}
