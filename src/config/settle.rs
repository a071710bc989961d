//! Reading a file that may be in the middle of being rewritten in place, and so be empty or cut short.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::read_limited;

/// A file that has not changed for this long is taken to be whole.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);

/// The text of a file once it has stopped changing. A text that `was_whole` accepts is returned at once. This blocks.
pub fn read_settled(path: &Path, was_whole: impl Fn(&str) -> bool) -> Result<String, String> {
    let started = Instant::now();
    let mut was_empty = false;
    loop {
        let began = SystemTime::now();
        let text = read_limited(path)?;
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
            return Err(format!("{} keeps changing, so what was read may be only a part of it", path.display()));
        }
        was_empty = text.is_empty();
        std::thread::sleep(PAUSE);
    }
}
