//! The whole name of a program, of which the kernel keeps 15 bytes.

use super::Stat;
use crate::host::{Host, WatchKey};
use crate::text::redact;

const KEPT_BYTES: usize = 15;
const COMMAND_BYTES: usize = 4096;
/// How many words of the command line may hold the name. A script's name comes after its interpreter, and at most one
/// argument of the interpreter.
const WORDS_TRIED: usize = 3;

/// Returns the whole name if `name` may have been cut, and the command line or the executable completes it. Two
/// programs can share their first 15 bytes, so a match on those alone proves nothing.
pub fn uncut_name(host: &Host, pid: u32, name: &str) -> Option<String> {
    if name.len() < KEPT_BYTES {
        return None;
    }
    // The cut may have split a character.
    let start = name.trim_end_matches(char::REPLACEMENT_CHARACTER);
    let completes = |path: &str| path.rsplit('/').next().filter(|file| file.starts_with(start)).map(str::to_owned);
    let by_executable = || {
        let path = host.link(format!("proc/{pid}/exe")).ok()?;
        completes(path.to_string_lossy().trim_end_matches(" (deleted)"))
    };
    let by_command = || {
        // The command line of a process that waits uninterruptibly can hang its reader.
        if Stat::read(host, pid).ok()?.state == 'D' {
            return None;
        }
        let bytes =
            host.head(WatchKey::process_memory(pid, false), format!("proc/{pid}/cmdline"), COMMAND_BYTES).ok()?;
        let command = redact::command(String::from_utf8_lossy(&bytes).split('\0'));
        command.split_whitespace().take(WORDS_TRIED).find_map(|word| completes(word.trim_end_matches(':')))
    };
    by_command().or_else(by_executable)
}
