//! A POSIX access control list, in the form in which the kernel hands it out.

/// The version of the format, as its first four bytes.
const VERSION: [u8; 4] = 2u32.to_le_bytes();
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
const MASK: u16 = 0x10;

/// The entries that the mode does not show. Those of the owner and of others are the mode's own bits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acl {
    /// Each is an id and its permission bits.
    pub users: Vec<(u32, u32)>,
    pub groups: Vec<(u32, u32)>,
    pub owning_group: u32,
    /// The most that any of the above can give.
    pub mask: u32,
}

impl Acl {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (entries, []) = bytes.strip_prefix(&VERSION)?.as_chunks::<8>() else { return None };
        let mut acl = Self { mask: 0o7, ..Self::default() };
        for [tag_low, tag_high, bits, _, id @ ..] in entries {
            let (id, bits) = (u32::from_le_bytes(*id), u32::from(bits & 0o7));
            match u16::from_le_bytes([*tag_low, *tag_high]) {
                NAMED_USER => acl.users.push((id, bits)),
                NAMED_GROUP => acl.groups.push((id, bits)),
                OWNING_GROUP => acl.owning_group = bits,
                MASK => acl.mask = bits,
                _ => {}
            }
        }
        Some(acl)
    }

    /// The entries as getfacl prints them.
    pub fn entries(&self, user_name: impl Fn(u32) -> String, group_name: impl Fn(u32) -> String) -> Vec<String> {
        let users = self.users.iter().map(|(uid, bits)| format!("user:{}:{}", user_name(*uid), letters(*bits)));
        let groups = self.groups.iter().map(|(gid, bits)| format!("group:{}:{}", group_name(*gid), letters(*bits)));
        let (owning_group, mask) = (letters(self.owning_group), letters(self.mask));
        users.chain([format!("group::{owning_group}")]).chain(groups).chain([format!("mask::{mask}")]).collect()
    }
}

/// The lowest three bits, as in `r-x`.
pub(super) fn letters(bits: u32) -> &'static str {
    ["---", "--x", "-w-", "-wx", "r--", "r-x", "rw-", "rwx"][(bits & 0o7) as usize]
}

/// Parses any bytes as an ACL, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    if let Some(acl) = Acl::parse(&[&VERSION, bytes].concat()) {
        acl.entries(|uid| uid.to_string(), |gid| gid.to_string());
    }
}
