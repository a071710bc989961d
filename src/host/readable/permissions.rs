//! Who may read a file, by its mode and POSIX ACL and those of the directories above it.

const READ: u32 = 4;
const WRITE: u32 = 2;
const SEARCH: u32 = 1;
const STICKY: u32 = 0o1000;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Identity {
    pub uid: u32,
    pub gids: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AclEntry {
    User { uid: u32, bits: u32 },
    Group { gid: u32, bits: u32 },
    OwningGroup { bits: u32 },
}

/// Parses the attribute `system.posix_acl_access`. The entries for the owner, the mask and others are left out, since
/// the mode repeats them.
pub(super) fn parse_acl(bytes: &[u8]) -> Option<Vec<AclEntry>> {
    let (entries, []) = bytes.strip_prefix(&2u32.to_le_bytes())?.as_chunks::<8>() else { return None };
    let mut acl = Vec::new();
    for &[tag_low, tag_high, bits, _, id @ ..] in entries {
        let (bits, id) = (u32::from(bits), u32::from_le_bytes(id));
        match u16::from_le_bytes([tag_low, tag_high]) {
            0x02 => acl.push(AclEntry::User { uid: id, bits }),
            0x04 => acl.push(AclEntry::OwningGroup { bits }),
            0x08 => acl.push(AclEntry::Group { gid: id, bits }),
            0x01 | 0x10 | 0x20 => {}
            _ => return None,
        }
    }
    Some(acl)
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Permissions {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub acl: Vec<AclEntry>,
}

impl Permissions {
    /// With an ACL, the mode's group bits are the mask that limits each entry.
    fn masked(&self, bits: u32) -> u32 {
        bits & (self.mode >> 3) & 7
    }

    /// The owner and each user of the ACL, with their bits.
    fn users(&self) -> impl Iterator<Item = (u32, u32)> {
        let named = self.acl.iter().filter_map(|entry| match *entry {
            AclEntry::User { uid, bits } => Some((uid, self.masked(bits))),
            _ => None,
        });
        std::iter::once((self.uid, (self.mode >> 6) & 7)).chain(named)
    }

    /// The owning group and each group of the ACL, with their bits.
    fn groups(&self) -> impl Iterator<Item = (u32, u32)> {
        let of_acl = self.acl.iter().filter_map(|entry| match *entry {
            AclEntry::Group { gid, bits } => Some((gid, self.masked(bits))),
            AclEntry::OwningGroup { bits } => Some((self.gid, self.masked(bits))),
            AclEntry::User { .. } => None,
        });
        self.acl.is_empty().then(|| (self.gid, self.masked(7))).into_iter().chain(of_acl)
    }

    fn allows(&self, who: &Identity, bit: u32) -> bool {
        if let Some((_, bits)) = self.users().find(|(uid, _)| *uid == who.uid) {
            return bits & bit != 0;
        }
        let of_groups = self.groups().filter(|(gid, _)| who.gids.contains(gid)).map(|(_, bits)| bits);
        of_groups.reduce(|all, bits| all | bits).unwrap_or(self.mode) & bit != 0
    }

    fn allows_everyone(&self, bit: u32) -> bool {
        let narrows = |entry: &AclEntry| match *entry {
            AclEntry::User { bits, .. } | AclEntry::Group { bits, .. } | AclEntry::OwningGroup { bits } => {
                self.masked(bits) & bit == 0
            }
        };
        self.mode & bit != 0 && !self.acl.iter().any(narrows)
    }

    fn allows_any_but_root(&self, bit: u32) -> bool {
        self.mode & bit != 0 || self.users().chain(self.groups()).any(|(id, bits)| id != 0 && bits & bit != 0)
    }

    /// Whether only root can change it.
    pub fn is_roots(&self) -> bool {
        self.uid == 0 && !self.allows_any_but_root(WRITE)
    }

    /// Whether only root can replace an entry of this directory that root owns.
    pub fn keeps_roots_entries(&self) -> bool {
        self.is_roots() || (self.uid == 0 && self.mode & STICKY != 0)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Access {
    /// Those above the file, without the host's root.
    pub directories: Vec<Permissions>,
    pub file: Permissions,
}

impl Access {
    fn holds_all_the_way(&self, allows: impl Fn(&Permissions, u32) -> bool) -> bool {
        allows(&self.file, READ) && self.directories.iter().all(|directory| allows(directory, SEARCH))
    }

    pub fn is_public(&self) -> bool {
        self.holds_all_the_way(Permissions::allows_everyone)
    }

    pub fn may_read(&self, who: &Identity) -> bool {
        who.uid == 0 || self.holds_all_the_way(|permissions, bit| permissions.allows(who, bit))
    }

    /// Whether the file, and each directory above it, is open to some user or group other than root.
    pub fn may_a_user_read(&self) -> bool {
        self.holds_all_the_way(Permissions::allows_any_but_root)
    }

    pub fn are_directories_roots(&self) -> bool {
        self.directories.iter().all(|directory| directory.uid == 0 && directory.mode & WRITE == 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn an_acl_is_read_as_the_kernel_writes_it() {
        // This is `user::rw- user:1000:--- group::r-- mask::r-- other::r--`.
        let entries: [(u16, u16, u32); 5] = [(1, 6, !0), (2, 0, 1000), (4, 4, !0), (0x10, 4, !0), (0x20, 4, !0)];
        let mut bytes = vec![2, 0, 0, 0];
        for (tag, bits, id) in entries {
            bytes.extend(tag.to_le_bytes().into_iter().chain(bits.to_le_bytes()).chain(id.to_le_bytes()));
        }
        let file = Permissions { uid: 0, gid: 0, mode: 0o644, acl: parse_acl(&bytes).unwrap() };
        let may_read = |uid| file.allows(&Identity { uid, gids: vec![uid] }, READ);
        assert!(may_read(1001) && !may_read(1000) && !file.allows_everyone(READ));
        assert_eq!(parse_acl(&bytes[..bytes.len() - 1]), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_attribute_causes_a_panic(bytes in prop::collection::vec(0u8..33, 0..40)) {
            let _ = parse_acl(&[&[2, 0, 0, 0], &bytes[..]].concat());
        }
    }
}
