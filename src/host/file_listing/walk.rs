//! Walks down from a path. Each step is relative to an open directory, and no link below the path is entered.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::Path;
use std::rc::Rc;

use super::{Entry, Selection};
use crate::answer::Gap;
use crate::host::access::{Access, Accounts, Denial, EXECUTE, Judge, READ, Step, Stop, WRITE, Walker, Way};
use crate::host::{Host, mount};

const MAX_ENTRIES: usize = 20_000;
/// This bounds the memory of the entries, whose paths may be long.
const MAX_PATH_BYTES_IN_ALL: usize = 8 << 20;
const MAX_WAITING_DIRECTORIES: usize = 50_000;
const NARROW: &str = "pass a deeper path, a smaller depth, or a `where` on path, type, size_bytes or modified_at";

/// Whether the user gets into a directory: unknown, yes, or no for this reason.
type Barrier = Option<Option<Denial>>;

struct Walk<'w> {
    host: &'w Host<'w>,
    walker: &'w Walker<'w>,
    accounts: &'w Accounts,
    judge: Option<&'w Judge<'w>>,
    selection: &'w Selection<'w>,
    entries: Vec<Entry>,
    group_names: HashMap<u32, Rc<str>>,
    path_bytes: usize,
    waiting_directories: usize,
}

pub(super) fn run(
    host: &Host,
    walker: &Walker,
    accounts: &Accounts,
    judge: Option<&Judge>,
    selection: &Selection,
) -> Vec<Entry> {
    let (entries, group_names) = Default::default();
    let mut walk =
        Walk { host, walker, accounts, judge, selection, entries, group_names, path_bytes: 0, waiting_directories: 0 };
    // A link that is asked for is listed, and then what it leads to.
    if walk.start(selection.path).is_some_and(|start| start.inode.is_link()) {
        match walker.follow(selection.path).end {
            Ok(target) => drop(walk.start(&target.path)),
            Err(stop) => stop.note(host, "the target", selection.path),
        }
    }
    walk.entries
}

/// A plain file that no one may execute is not meant to be, so that denial needs no words.
fn worth_explaining(step: &Step) -> u32 {
    if step.inode.is_directory() || step.inode.mode & 0o111 != 0 { READ | WRITE | EXECUTE } else { READ | WRITE }
}

fn access_by(judge: &Judge, way: &Way) -> Option<Access> {
    judge.access(way, way.end.as_deref().map_or(READ, worth_explaining))
}

impl Walk<'_> {
    fn start(&mut self, path: &Path) -> Option<Rc<Step>> {
        let way = self.walker.reach(path);
        let step = way.end.clone().inspect_err(|stop| stop.note(self.host, "the entries", path)).ok()?;
        let _ = self.add(path, &step, |judge| access_by(judge, &way));
        if step.inode.is_directory() && self.selection.depth > 0 {
            let barrier = self.judge.and_then(|judge| judge.barrier(&way));
            let _ = self.enter(path, &step, 1, &barrier);
        }
        Some(step)
    }

    /// `access` is not asked of a link, which is followed instead.
    fn add(&mut self, path: &Path, step: &Step, access: impl FnOnce(&Judge) -> Option<Access>) -> ControlFlow<()> {
        if !(self.selection.admits)(path, &step.inode) {
            return ControlFlow::Continue(());
        }
        if self.entries.len() == MAX_ENTRIES || self.path_bytes > MAX_PATH_BYTES_IN_ALL {
            return self.give_up(Gap::truncated(
                "the remaining entries",
                "one call looks at no more than 20,000",
                NARROW,
            ));
        }
        let (host, inode) = (self.host, step.inode);
        let link_target =
            inode.is_link().then(|| host.known_of("link_target", "links", path.display(), step.link_target(host)));
        let acl = self.selection.wants_acls.then(|| host.known_of("the ACL", "files", path.display(), step.acl(host)));
        let access =
            self.judge.and_then(|judge| if inode.is_link() { self.through_link(judge, path) } else { access(judge) });
        if self.judge.is_some() && step.mount.as_deref().is_some_and(mount::is_remote) {
            let why = "a server or a FUSE program has the last word on it, and only modes and ACLs are judged";
            host.note(Gap::truncated("certain access on a remote filesystem", why, "try it as that user on the host"));
        }
        let entry = Entry {
            path: path.to_owned(),
            resolved_path: step.path.clone(),
            inode,
            link_target: link_target.flatten(),
            acl: acl
                .flatten()
                .flatten()
                .map(|acl| acl.entries(|uid| host.user_name(uid), |gid| self.accounts.group_name(gid))),
            access,
            group: self
                .group_names
                .entry(inode.gid)
                .or_insert_with(|| self.accounts.group_name(inode.gid).into())
                .clone(),
        };
        self.path_bytes +=
            path.as_os_str().len() + entry.link_target.as_ref().map_or(0, |target| target.as_os_str().len());
        self.entries.push(entry);
        ControlFlow::Continue(())
    }

    fn through_link(&self, judge: &Judge, path: &Path) -> Option<Access> {
        let way = self.walker.follow(path);
        let access = access_by(judge, &way);
        if let (None, Err(stop)) = (&access, &way.end) {
            stop.note(self.host, "access to the target", path);
        }
        access
    }

    fn give_up(&self, gap: Gap) -> ControlFlow<()> {
        self.host.note(gap);
        ControlFlow::Break(())
    }

    /// Lists a directory whole before any below it, so that a limit cuts off the deeper entries.
    fn enter(&mut self, path: &Path, directory: &Step, depth: usize, outer_barrier: &Barrier) -> ControlFlow<()> {
        let (host, walker) = (self.host, self.walker);
        if let Err(stop) = walker.may_enter(directory) {
            stop.note(host, "the entries", path);
            return ControlFlow::Continue(());
        }
        let barrier = match outer_barrier {
            Some(None) => self.judge.and_then(|judge| judge.search(directory)),
            outer => outer.clone(),
        };
        let mut below: Vec<OsString> = Vec::new();
        let mut flow = ControlFlow::Continue(());
        let listed = directory.each_name(host, |name| {
            flow = match walker.child(directory, name) {
                _ if host.time_left().is_zero() => {
                    self.give_up(Gap::timeout("the remaining entries", "time ran out", NARROW))
                }
                Ok(step) => {
                    if step.inode.is_directory()
                        && depth < self.selection.depth
                        && self.may_wait(path, directory, &step)
                    {
                        below.push(name.to_owned());
                    }
                    self.add(&path.join(name), &step, |judge| match barrier.clone()? {
                        Some(denial) => Some(denial.into()),
                        None => judge.access_within(Some(directory), &step, worth_explaining(&step)),
                    })
                }
                // It was removed meanwhile.
                Err(Stop::Missing(_)) => ControlFlow::Continue(()),
                Err(stop) => {
                    stop.note(host, "the entries", &path.join(name));
                    ControlFlow::Continue(())
                }
            };
            flow
        });
        host.known_of("the entries", "paths", path.display(), listed);
        flow?;
        below.sort_unstable();
        for name in below {
            self.waiting_directories -= 1;
            match walker.child(directory, &name) {
                Ok(step) if step.inode.is_directory() => self.enter(&path.join(name), &step, depth + 1, &barrier)?,
                Ok(_) | Err(Stop::Missing(_)) => {}
                Err(stop) => stop.note(host, "the entries", &path.join(name)),
            }
        }
        ControlFlow::Continue(())
    }

    /// Whether a directory is put among those to enter later. If not, a gap says why.
    fn may_wait(&mut self, path: &Path, directory: &Step, step: &Step) -> bool {
        let mount_of = |step: &Step| step.mount.as_ref().map(|mount| mount.id);
        if mount_of(step) != mount_of(directory) && step.mount.as_deref().is_some_and(mount::is_remote) {
            let gap =
                Gap::truncated("the entries", "a remote filesystem is entered only if asked for", "pass it as path");
            self.host.note_of("paths", path.join(step.path.file_name().unwrap_or_default()).display(), gap);
            return false;
        }
        if self.waiting_directories == MAX_WAITING_DIRECTORIES {
            self.host.note(Gap::truncated("the entries of some directories", "there are too many directories", NARROW));
            return false;
        }
        self.waiting_directories += 1;
        true
    }
}
