//! The users and groups that permissions are judged for.

use std::collections::HashMap;

use crate::answer::{Gap, GapKind};
use crate::host::Host;
use crate::host::users::{self, Group, User};

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: u32,
    /// The primary group and the supplementary ones, as a new login gets them.
    pub gids: Vec<u32>,
}

pub struct Accounts {
    users: HashMap<String, User>,
    groups: Vec<Group>,
    group_names: HashMap<u32, String>,
    /// Why there may be more accounts, or more members of a group. A reader notes these once they matter.
    gaps: Vec<Gap>,
}

impl Accounts {
    pub fn read(host: &Host) -> Self {
        let (users, groups, gaps) = host.without_gaps(|| (users::list(host), users::groups(host), host.gaps()));
        let groups = groups.unwrap_or_default();
        // The first entry of a name or a number is the one that counts.
        Self {
            users: users.into_iter().rev().map(|user| (user.name.clone(), user)).collect(),
            group_names: groups.iter().rev().map(|group| (group.gid, group.name.clone())).collect(),
            groups,
            gaps,
        }
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn user_with_uid(&self, uid: u32) -> Option<&User> {
        self.users.values().filter(|user| user.uid == uid).min_by_key(|user| &user.name)
    }

    pub fn user_names(&self) -> impl Iterator<Item = &str> {
        self.users.keys().map(String::as_str)
    }

    /// True if a name that is not among these is no account at all.
    pub fn is_complete(&self) -> bool {
        !self.users.is_empty() && self.gaps.iter().all(|gap| matches!(gap.kind, GapKind::Absent | GapKind::Malformed))
    }

    pub fn note_gaps(&self, host: &Host) {
        self.gaps.iter().for_each(|gap| host.note(gap.clone()));
    }

    pub fn account_of(&self, user: &User) -> Account {
        let joined = self.groups.iter().filter(|group| group.members.contains(&user.name));
        Account { uid: user.uid, gids: joined.map(|group| group.gid).chain([user.gid]).collect() }
    }

    /// The group's name, or the number where it has none.
    pub fn group_name(&self, gid: u32) -> String {
        self.group_names.get(&gid).cloned().unwrap_or_else(|| gid.to_string())
    }
}
