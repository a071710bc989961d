//! The key by which the watchdog recognises a read that got stuck before.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// At most `max_stuck` reads of one `kind` may be stuck at once, so things that fail independently have different
/// kinds.
#[derive(Clone, Copy)]
pub struct WatchKey {
    pub kind: &'static str,
    pub id: u64,
    pub max_stuck: usize,
}

impl WatchKey {
    pub(super) fn new(kind: &'static str, name: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self { kind, id: hasher.finish(), max_stuck: 32 }
    }

    pub(super) fn of(path: &Path) -> Self {
        let kinds =
            [("proc", "procfs"), ("sys/class/hwmon", "sensor"), ("sys/class/net", "network device"), ("sys", "sysfs")];
        let bytes = path.as_os_str().as_bytes();
        Self::new(
            kinds.iter().find(|(prefix, _)| bytes.starts_with(prefix.as_bytes())).map_or("file", |(_, kind)| kind),
            bytes,
        )
    }

    /// Blocked processes are a kind of their own, so that they cannot cost the others their command lines. The caps
    /// are low because each stuck thread holds on to a whole process table.
    pub(super) fn process_memory(pid: u32, is_blocked: bool) -> Self {
        Self {
            max_stuck: 4,
            ..Self::new(if is_blocked { "memory of a blocked process" } else { "process memory" }, pid)
        }
    }
}
