//! Who holds the files of one filesystem open: those that were deleted, and those that are being written.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::mapped::{self, Mapped};
use crate::answer::Gap;
use crate::host::process::{self, Stat};
use crate::host::{Host, ReadError};

const WHAT: &str = "deleted_open and writers";
const MAX_FILES: usize = 50_000;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Holder {
    /// The lowest pid, if several processes hold it.
    pub pid: u32,
    pub process: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    /// Its path before it was deleted.
    pub path: String,
    pub size_bytes: u64,
    #[serde(flatten)]
    pub holder: Holder,
    /// Its space is freed when all these processes have closed it.
    pub process_count: usize,
    #[serde(skip)]
    last_pid: u32,
}

#[derive(Default)]
pub struct Holders {
    /// The deleted files that are still open, largest first.
    pub deleted: Vec<Deleted>,
    /// The deleted files that are only mapped into memory, largest first.
    pub mapped: Vec<Mapped>,
    /// Maps the inode of each file that is open for writing to a process that writes it.
    pub writers: HashMap<u64, Holder>,
}

impl Holders {
    /// `device` is the one that the files report, and `whole_device` the one that memory mappings report. They differ
    /// in a btrfs subvolume.
    pub(super) fn find(host: &Host, device: (u32, u32), whole_device: (u32, u32)) -> Option<Self> {
        if !host.machine.has_kernel_proc {
            host.note(Gap::absent(
                WHAT,
                "not present: /proc is not the running kernel's",
                "mount the host's /proc under --host-root",
            ));
            return None;
        }
        let pids = host.known(WHAT, process::pids(host))?;
        process::note_if_hidden(host, &pids);
        let (mut deleted, mut mapped, mut writers) = (HashMap::new(), HashMap::new(), HashMap::new());
        let left_for_the_walk = host.time_left() / 2;
        let mut has_seen_other_process = false;
        let own_pid = process::own_pid(host);
        for pid in pids {
            if host.time_left() < left_for_the_walk || deleted.len() + mapped.len() + writers.len() >= MAX_FILES {
                host.note(
                    Gap::truncated(
                        format!("{WHAT} from pid {pid} on"),
                        "too many files are open",
                        "ask get_process of a suspect",
                    )
                    .in_general(WHAT),
                );
                break;
            }
            let mut name = None;
            let mut holder = || {
                let read = || Stat::read(host, pid).ok().map(|stat| stat.name.to_string());
                Holder { pid, process: name.get_or_insert_with(read).clone() }
            };
            let read = process::each_descriptor(host, pid, |_, file| {
                // Anyone may list a kernel thread's empty fd directory, so only a descriptor proves that other
                // processes are visible.
                has_seen_other_process |= Some(pid) != own_pid;
                match file.filter(|file| file.device == device) {
                    Some(file) if file.is_deleted => {
                        let held = deleted.entry(file.inode).or_insert_with(|| Deleted {
                            path: file.path(),
                            size_bytes: file.size_bytes,
                            holder: holder(),
                            process_count: 0,
                            last_pid: 0,
                        });
                        if held.last_pid != pid {
                            held.last_pid = pid;
                            held.process_count += 1;
                        }
                    }
                    Some(file) if file.is_writable => {
                        writers.entry(file.inode).or_insert_with(&mut holder);
                    }
                    _ => {}
                }
            });
            let read = read.and_then(|()| mapped::find(host, pid, whole_device, &mut holder, &mut mapped));
            if !read.as_ref().is_err_and(ReadError::is_missing) {
                host.known_of(WHAT, "processes", format_args!("pid {pid}"), read);
            }
        }
        mapped.retain(|inode, _| !deleted.contains_key(inode));
        let mut mapped: Vec<Mapped> = mapped.into_values().collect();
        mapped.sort_by(|a, b| (b.mapped_bytes, &a.path).cmp(&(a.mapped_bytes, &b.path)));
        let mut deleted: Vec<Deleted> = deleted.into_values().collect();
        deleted.sort_by(|a, b| (b.size_bytes, &a.path).cmp(&(a.size_bytes, &b.path)));
        // If only FleetMind's own descriptors were visible, an empty list would be a false answer.
        (has_seen_other_process || host.gaps().is_empty()).then_some(Self { deleted, mapped, writers })
    }
}
