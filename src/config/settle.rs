//! Reading a file that may be in the middle of being rewritten in place, and so be empty or cut short.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::file::{MAX_MEBIBYTES, read_up_to};

/// A file that has not changed for this long is taken to be whole.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// The same, for a file that holds only the start of what it held. Its writer may just be waiting for a busy host.
const QUIET_IF_CUT_SHORT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);

/// Like [`read_settled`], for a file that held `earlier` when it was last whole.
pub(super) fn read_after(path: &Path, earlier: &str) -> Result<String, String> {
    let started = Instant::now();
    loop {
        let began = SystemTime::now();
        // An empty text is never trusted for having been seen before, since every rewrite in place empties the file
        // first.
        let text = read_settled(path, MAX_MEBIBYTES, |text| !text.is_empty() && text == earlier)?;
        let is_cut_short = text.len() < earlier.len() && earlier.starts_with(&text);
        let is_recent = |modified| modified + QUIET_IF_CUT_SHORT > began && modified <= SystemTime::now() + QUIET;
        if !is_cut_short || !path.metadata().and_then(|file| file.modified()).is_ok_and(is_recent) {
            return Ok(text);
        }
        if started.elapsed() > LONGEST_WAIT {
            return Err(keeps_changing(path));
        }
        std::thread::sleep(PAUSE);
    }
}

fn keeps_changing(path: &Path) -> String {
    format!("{} keeps changing, so what was read may be only a part of it", path.display())
}

/// The text of a file once it has stopped changing. A text that `was_whole` accepts is returned at once. This blocks.
pub fn read_settled(path: &Path, max_mebibytes: usize, was_whole: impl Fn(&str) -> bool) -> Result<String, String> {
    let started = Instant::now();
    let mut was_empty = false;
    loop {
        let began = SystemTime::now();
        let text = read_up_to(path, max_mebibytes)?;
        // The time is asked for after the text, so that it covers any write that the read saw.
        let modified = path.metadata().ok().filter(|file| file.is_file()).and_then(|file| file.modified().ok());
        let Some(modified) = modified else { return Ok(text) };
        // A modification time well in the future counts as quiet. It comes from another clock, so waiting would not
        // help.
        let is_quiet = modified + QUIET <= began || modified > SystemTime::now() + QUIET;
        // A filesystem may empty a file a moment before it updates the modification time, so an empty text is believed
        // only when it is read twice.
        if was_whole(&text) || (is_quiet && (was_empty || !text.is_empty())) {
            return Ok(text);
        }
        if !is_quiet && started.elapsed() > LONGEST_WAIT {
            return Err(keeps_changing(path));
        }
        was_empty = text.is_empty();
        std::thread::sleep(PAUSE);
    }
}
