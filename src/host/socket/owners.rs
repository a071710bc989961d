//! Which processes hold which sockets. The kernel keeps no such index, so every descriptor is looked at.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::units;
use crate::host::process::{self, Cgroup, Stat};
use crate::host::{Host, ReadError};

pub struct Owner {
    pub pid: u32,
    pub name: Option<String>,
    cgroup: OnceCell<Option<Cgroup>>,
}

impl Owner {
    pub(super) fn cgroup(&self, host: &Host) -> Option<&Cgroup> {
        self.cgroup.get_or_init(|| units::of_process(host, self.pid)).as_ref()
    }
}

pub(super) struct Owners(HashMap<u64, Vec<Rc<Owner>>>);

impl Owners {
    pub fn find(host: &Host) -> Self {
        let pids = host.known("socket owners", process::pids(host)).unwrap_or_default();
        process::note_if_hidden(host, &pids);
        let mut holders = Vec::new();
        for pid in pids {
            let mut inodes = Vec::new();
            let read = each_inode(host, pid, |inode| inodes.push(inode));
            if !read.as_ref().is_err_and(ReadError::is_missing) {
                host.known_of("socket ownership", "processes", format_args!("pid {pid}"), read);
            }
            if !inodes.is_empty() {
                holders.push((pid, Stat::read(host, pid).ok(), inodes));
            }
        }
        // The oldest holder is the one that opened it, unless that is init, which opens sockets for its services.
        holders.sort_by_key(|(pid, stat, _)| (*pid == 1, stat.as_ref().map_or(u64::MAX, |stat| stat.start_ticks)));
        let mut by_inode: HashMap<u64, Vec<Rc<Owner>>> = HashMap::new();
        for (pid, stat, inodes) in holders {
            let owner = Rc::new(Owner { pid, name: stat.map(|stat| stat.name.into()), cgroup: OnceCell::new() });
            for inode in inodes {
                let owners = by_inode.entry(inode).or_insert_with(|| Vec::with_capacity(1));
                if owners.last().is_none_or(|last| last.pid != pid) {
                    owners.push(owner.clone());
                }
            }
        }
        Self(by_inode)
    }

    pub fn of(&self, inode: u64) -> &[Rc<Owner>] {
        self.0.get(&inode).map_or(&[], Vec::as_slice)
    }
}

pub(in crate::host) fn each_inode(host: &Host, pid: u32, mut each: impl FnMut(u64)) -> Result<(), ReadError> {
    let inode =
        |target: &[u8]| str::from_utf8(target.strip_prefix(b"socket:[")?.strip_suffix(b"]")?).ok()?.parse().ok();
    host.each_link(format!("proc/{pid}/fd"), |target| {
        if let Some(inode) = inode(target) {
            each(inode);
        }
    })
}
