//! The entries under a path: their metadata, what a user may do with them, and how they compare with their packages.
//!
//! Names and metadata are given wherever `disk_usage` gives them, and in /dev. Whatever depends on a file's content is
//! in [`contents`] and [`packages`], which say for which files they give it.

pub mod contents;
pub mod packages;

mod walk;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::FileType;

use super::access::{Access, Account, Accounts, Inode, Judge, Walker};
use super::{Host, readable};
use crate::answer::{Gap, GapKind};
use crate::text::suggest;

/// Each level holds a descriptor.
pub const MAX_DEPTH: usize = 32;
pub const TYPES: [&str; 7] = ["file", "directory", "symlink", "fifo", "socket", "block_device", "character_device"];

pub struct Entry {
    /// As it was asked for, so it may lead through links.
    pub path: PathBuf,
    /// The same entry by a path that leads through no link.
    pub resolved_path: PathBuf,
    pub inode: Inode,
    pub link_target: Option<PathBuf>,
    /// The entries of its ACL, if that was wanted and it has one.
    pub acl: Option<Vec<String>>,
    /// For a link, this is of what it leads to.
    pub access: Option<Access>,
    pub group: Rc<str>,
}

pub fn type_name(inode: &Inode) -> Option<&'static str> {
    use FileType::{BlockDevice, CharacterDevice, Directory, Fifo, RegularFile, Socket, Symlink};
    let kinds = [RegularFile, Directory, Symlink, Fifo, Socket, BlockDevice, CharacterDevice];
    kinds.iter().position(|kind| *kind == inode.kind).map(|index| TYPES[index])
}

pub struct Selection<'s> {
    pub path: &'s Path,
    pub depth: usize,
    pub as_user: Option<&'s str>,
    pub wants_acls: bool,
    /// An entry that this turns down is not kept, and so does not count toward the limit.
    pub admits: &'s dyn Fn(&Path, &Inode) -> bool,
}

/// The error says why `as_user` names no account. Whatever else goes wrong is a gap.
pub fn list(host: &Host, selection: &Selection) -> Result<Vec<Entry>, String> {
    if !readable::is_enabled(host) {
        let why = "files.enabled is false on this node, or its config could not be read";
        host.note(Gap::new(GapKind::Forbidden, "files", why, "the operator can set `files.enabled: true`"));
        return Ok(Vec::new());
    }
    let (accounts, walker) = (Accounts::read(host), Walker::new(host));
    let account = selection.as_user.map(|name| account(host, &accounts, name)).transpose()?.flatten();
    if account.is_some() {
        walker.note_if_mounts_are_unknown("whether a mount's options deny access");
    }
    let judge = account.map(|account| Judge::new(host, &accounts, account));
    Ok(walk::run(host, &walker, &accounts, judge.as_ref(), selection))
}

/// It is `None` if no account could be read, which a gap then says.
fn account(host: &Host, accounts: &Accounts, name: &str) -> Result<Option<Account>, String> {
    accounts.note_gaps(host);
    let uid = name.parse::<u32>().ok();
    match (accounts.user(name).or_else(|| accounts.user_with_uid(uid?)), uid) {
        (Some(user), _) => Ok(Some(accounts.account_of(user))),
        _ if accounts.user_names().next().is_none() => Ok(None),
        (None, Some(uid)) => {
            let why = format!("uid {uid} is not in /etc/passwd, so it is taken to be in no group");
            host.note(Gap::absent("the groups of as_user", why, "see its groups with `id` on the host"));
            Ok(Some(Account { uid, gids: Vec::new() }))
        }
        (None, None) => {
            let nearest = suggest::nearest(name, accounts.user_names(), 1);
            let hint = nearest.first().map(|nearest| format!("did you mean {nearest}? ")).unwrap_or_default();
            let name = suggest::excerpt(name);
            Err(format!("as_user: /etc/passwd has no user {name:?}; {hint}For another account, pass its uid"))
        }
    }
}
