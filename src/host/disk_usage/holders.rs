//! Who holds the files of one filesystem open: those that were deleted, and those that are being written.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::mapped::{self, Mapped};
use crate::answer::Gap;
use crate::host::process::{self, Stat};
use crate::host::{Host, ReadError};

const WHAT: &str = "deleted_open and writers";
const MOST_FILES: usize = 50_000;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Holder {
    /// The lowest, if several hold it.
    pub pid: u32,
    pub process: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    /// Where it was.
    pub path: String,
    pub size_bytes: u64,
    #[serde(flatten)]
    pub holder: Holder,
    /// How many hold it. Its room is freed when all have closed it.
    pub process_count: usize,
    #[serde(skip)]
    last_pid: u32,
}

#[derive(Default)]
pub struct Holders {
    /// Largest first.
    pub deleted: Vec<Deleted>,
    /// Those that no descriptor holds, largest first.
    pub mapped: Vec<Mapped>,
    /// By inode.
    pub writers: HashMap<u64, Holder>,
}

impl Holders {
    /// A mapping names the device of the whole filesystem, which in a btrfs subvolume is not that of its files.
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
        let (left_for_the_walk, mut has_seen_another) = (host.time_left() / 2, false);
        let own_pid = process::own_pid(host);
        for pid in pids {
            if host.time_left() < left_for_the_walk || deleted.len() + mapped.len() + writers.len() >= MOST_FILES {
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
                // A kernel thread has no descriptor to refuse, so only one that is shown counts.
                has_seen_another |= Some(pid) != own_pid;
                match file.filter(|file| file.device == device) {
                    Some(file) if file.is_deleted => {
                        let (size_bytes, last_pid) = (file.size_bytes, 0);
                        let new =
                            || Deleted { path: file.path(), size_bytes, holder: holder(), process_count: 0, last_pid };
                        let held = deleted.entry(file.inode).or_insert_with(new);
                        held.process_count += usize::from(std::mem::replace(&mut held.last_pid, pid) != pid);
                    }
                    Some(file) if file.is_writable => drop(writers.entry(file.inode).or_insert_with(&mut holder)),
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
        // Having been shown only itself, it cannot say that there are none.
        (has_seen_another || host.gaps().is_empty()).then_some(Self { deleted, mapped, writers })
    }
}
