//! The kernel's rules for who may search, read, write and execute. Security modules are not among them.

use std::cell::OnceCell;
use std::path::PathBuf;

use rustix::fs::FileType;

use super::acl::letters;
use super::way::Passage;
use super::{Account, Accounts, Acl, Inode, Step, Stop, Way};
use crate::host::Host;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;
const STICKY: u32 = 0o1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub at: PathBuf,
    pub because: String,
}

/// What a user may do with a path. For a directory, to write is to create a file in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub allowed: u32,
    pub denial: Option<Denial>,
}

impl Access {
    pub fn letters(&self) -> &'static str {
        letters(self.allowed)
    }
}

impl From<Denial> for Access {
    fn from(denial: Denial) -> Self {
        Self { allowed: 0, denial: Some(denial) }
    }
}

/// The part of a mode or an ACL that applies to a user, and refuses.
#[derive(Debug, PartialEq)]
enum Refusal {
    /// The class, as in "its owner", and its bits.
    Mode(&'static str, u32),
    AclUser(u32),
    AclGroups,
    AclMask(u32),
    /// Even root needs one execute bit.
    NoExecuteBit,
}

/// Only the first class that fits the user counts, even if a later one would give more.
fn refusal(account: &Account, inode: &Inode, acl: Option<&Acl>, wanted: u32) -> Option<Refusal> {
    let gives = |bits: u32| bits & wanted == wanted;
    let by_mode = |class, shift: u32| {
        Some(Refusal::Mode(class, inode.mode >> shift & 0o7)).filter(|_| !gives(inode.mode >> shift))
    };
    if account.uid == 0 {
        let lacks_bit = wanted & EXECUTE != 0 && !inode.is_directory() && inode.mode & 0o111 == 0;
        return lacks_bit.then_some(Refusal::NoExecuteBit);
    }
    if account.uid == inode.uid {
        return by_mode("its owner", 6);
    }
    // The kernel does not look at an ACL whose mask is empty.
    let Some(acl) = acl.filter(|_| inode.mode & 0o070 != 0) else {
        return if account.gids.contains(&inode.gid) { by_mode("its group", 3) } else { by_mode("others", 0) };
    };
    let by_mask = || Some(Refusal::AclMask(acl.mask)).filter(|_| !gives(acl.mask));
    if let Some((_, bits)) = acl.users.iter().find(|(uid, _)| *uid == account.uid) {
        return if gives(*bits) { by_mask() } else { Some(Refusal::AclUser(*bits)) };
    }
    let all_groups = acl.groups.iter().copied().chain([(inode.gid, acl.owning_group)]);
    let joined: Vec<u32> = all_groups.filter(|(gid, _)| account.gids.contains(gid)).map(|(_, bits)| bits).collect();
    if joined.is_empty() {
        by_mode("others", 0)
    } else if joined.into_iter().any(gives) {
        by_mask()
    } else {
        Some(Refusal::AclGroups)
    }
}

/// Judges paths for one user. Where a method returns `None`, the answer is unknown, and a gap may say why.
pub struct Judge<'a> {
    host: &'a Host<'a>,
    accounts: &'a Accounts,
    account: Account,
    protected_symlinks: OnceCell<Option<u8>>,
    protected_regular: OnceCell<Option<u8>>,
}

impl<'a> Judge<'a> {
    pub fn new(host: &'a Host<'a>, accounts: &'a Accounts, account: Account) -> Self {
        Self { host, accounts, account, protected_symlinks: OnceCell::new(), protected_regular: OnceCell::new() }
    }

    /// What the user may do at the end of a way. The denial tells only of what is in `asked`.
    pub fn access(&self, way: &Way, asked: u32) -> Option<Access> {
        if let Some(denial) = self.barrier(way)? {
            return Some(denial.into());
        }
        let (at, because) = match &way.end {
            Ok(step) => {
                let directory = way.passages.iter().rev().find_map(|passage| match passage {
                    Passage::Search(directory) => Some(&**directory),
                    Passage::Follow { .. } => None,
                });
                return self.access_within(directory, step, asked);
            }
            Err(Stop::Missing(path)) => (path, "it does not exist"),
            Err(Stop::NotDirectory(path)) => (path, "it is not a directory"),
            Err(Stop::TooManyLinks(path)) => (path, "too many links, or a loop of them"),
            Err(Stop::Forbidden | Stop::NotEntered(..) | Stop::Unreadable(_)) => return None,
        };
        Some(Denial { at: at.clone(), because: because.to_owned() }.into())
    }

    /// The first directory or link on the way that the user cannot pass, if there is one.
    pub fn barrier(&self, way: &Way) -> Option<Option<Denial>> {
        for passage in &way.passages {
            let denial = match passage {
                Passage::Search(directory) => self.search(directory)?,
                Passage::Follow { directory, link, is_last } => self.follow(directory, link, *is_last)?,
            };
            if denial.is_some() {
                return Some(denial);
            }
        }
        Some(None)
    }

    /// Why the user cannot look up names in a directory, if that is so.
    pub fn search(&self, directory: &Step) -> Option<Option<Denial>> {
        let why = self.by_permissions(directory, self.acl(directory)?.as_ref(), EXECUTE);
        Some(why.map(|why| Denial { at: directory.path.clone(), because: format!("search: {why}") }))
    }

    fn follow(&self, directory: &Step, link: &Step, is_last: bool) -> Option<Option<Denial>> {
        let is_strangers = is_last && self.is_strangers_in_sticky(directory, link, 0o002);
        let because = if has_option(link, "nosymfollow") {
            "follow: its filesystem is mounted nosymfollow"
        } else if is_strangers && self.sysctl(&self.protected_symlinks, "protected_symlinks")? > 0 {
            "follow: fs.protected_symlinks guards another user's link in a sticky directory"
        } else {
            return Some(None);
        };
        Some(Some(Denial { at: link.path.clone(), because: because.to_owned() }))
    }

    /// What a user who has got as far as `directory` may do with an entry of it that is no link.
    pub fn access_within(&self, directory: Option<&Step>, step: &Step, asked: u32) -> Option<Access> {
        let acl = self.acl(step)?;
        let is_directory = step.inode.is_directory();
        let mut allowed = 0;
        let mut reasons: Vec<(Vec<&str>, String)> = Vec::new();
        for (bit, verb) in
            [(READ, "read"), (WRITE, "write"), (EXECUTE, if is_directory { "search" } else { "execute" })]
        {
            let wanted = if is_directory && bit == WRITE { WRITE | EXECUTE } else { bit };
            let mut all_whys = Vec::from_iter(by_mount_or_attribute(step, bit));
            all_whys.extend(self.by_permissions(step, acl.as_ref(), wanted));
            if bit == WRITE && all_whys.is_empty() && self.is_protected_regular(directory, step)? {
                all_whys
                    .push("fs.protected_regular refuses O_CREAT on another user's file in a sticky directory".into());
            }
            if all_whys.is_empty() {
                allowed |= bit;
            }
            for why in all_whys.into_iter().filter(|_| asked & bit != 0) {
                match reasons.iter_mut().find(|(_, earlier)| *earlier == why) {
                    Some((verbs, _)) => verbs.push(verb),
                    None => reasons.push((vec![verb], why)),
                }
            }
        }
        let reasons: Vec<String> = reasons.iter().map(|(verbs, why)| format!("{}: {why}", verbs.join(", "))).collect();
        let denial = (!reasons.is_empty()).then(|| Denial { at: step.path.clone(), because: reasons.join("; ") });
        Some(Access { allowed, denial })
    }

    fn acl(&self, step: &Step) -> Option<Option<Acl>> {
        if self.account.uid == 0 || self.account.uid == step.inode.uid {
            return Some(None);
        }
        self.host.known_of("the ACL", "files", step.path.display(), step.acl(self.host))
    }

    fn by_permissions(&self, step: &Step, acl: Option<&Acl>, wanted: u32) -> Option<String> {
        let Inode { mode, uid, gid, .. } = step.inode;
        Some(match refusal(&self.account, &step.inode, acl, wanted)? {
            Refusal::Mode(class, bits) => {
                let (owner, group) = (self.host.user_name(uid), self.accounts.group_name(gid));
                format!("{mode:04o} {owner}:{group} gives {class} {}", letters(bits))
            }
            Refusal::AclUser(bits) => format!("its ACL gives this user {}", letters(bits)),
            Refusal::AclGroups => "its ACL gives that to none of this user's groups".to_owned(),
            Refusal::AclMask(bits) => format!("its ACL's mask is {}", letters(bits)),
            Refusal::NoExecuteBit => format!("{mode:04o} has no execute bit"),
        })
    }

    /// Whether an entry of a shared, sticky directory belongs neither to the user nor to the directory's owner.
    fn is_strangers_in_sticky(&self, directory: &Step, entry: &Step, writers: u32) -> bool {
        let Inode { mode, uid, .. } = directory.inode;
        mode & STICKY != 0 && mode & writers != 0 && ![self.account.uid, uid].contains(&entry.inode.uid)
    }

    fn is_protected_regular(&self, directory: Option<&Step>, file: &Step) -> Option<bool> {
        let is_strangers = |writers| directory.is_some_and(|above| self.is_strangers_in_sticky(above, file, writers));
        if !file.inode.is_file() || !is_strangers(0o022) {
            return Some(false);
        }
        let level = self.sysctl(&self.protected_regular, "protected_regular")?;
        Some(level >= 2 || (level == 1 && is_strangers(0o002)))
    }

    fn sysctl(&self, cell: &OnceCell<Option<u8>>, name: &str) -> Option<u8> {
        *cell.get_or_init(|| match self.host.parsed(format!("proc/sys/fs/{name}"), |text| text.parse().ok()) {
            // A kernel that lacks the setting lacks the protection.
            Err(error) if error.is_missing() && self.host.machine.has_kernel_proc => Some(0),
            read => self.host.known("access to other users' files in sticky directories", read),
        })
    }
}

fn has_option(step: &Step, option: &str) -> bool {
    step.mount.as_ref().is_some_and(|mount| mount.has_option(option))
}

/// What refuses everyone, root included.
fn by_mount_or_attribute(step: &Step, bit: u32) -> Option<String> {
    let inode = &step.inode;
    let mounted = |how: &str| Some(format!("{} is mounted {how}", step.mount.as_ref()?.path.display()));
    let is_device = matches!(inode.kind, FileType::BlockDevice | FileType::CharacterDevice);
    let is_stored = inode.is_file() || inode.is_directory();
    match bit {
        EXECUTE if !is_stored => Some("it is not a regular file".to_owned()),
        EXECUTE if inode.is_file() && has_option(step, "noexec") => mounted("noexec"),
        READ | WRITE if is_device && has_option(step, "nodev") => mounted("nodev"),
        WRITE if is_stored && step.mount.as_ref().is_some_and(|mount| mount.is_read_only()) => mounted("read-only"),
        WRITE if inode.is_immutable => Some("it is immutable (chattr +i)".to_owned()),
        WRITE if inode.is_append_only && inode.is_file() => Some("it can only be appended to (chattr +a)".to_owned()),
        _ => None,
    }
}
