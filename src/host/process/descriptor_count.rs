//! How many descriptors a process has open. Listing them costs the kernel an inode for each, so that is the last resort.

use super::Process;
use crate::host::{Cause, Host, ReadError, field_value, rounded};

/// Up to this many, listing the descriptors costs little more than finding out whether it is worth doing.
const CHEAP_TO_LIST: u64 = 256;

impl Process {
    pub fn open_files(&self, host: &Host) -> Option<u64> {
        *self.more().open_files.get_or_init(|| self.known(host, "open_files", self.count_descriptors(host, u64::MAX)))
    }

    /// The share of its soft limit that it has open.
    pub fn open_files_percent(&self, host: &Host) -> Option<f64> {
        let (open, limit) = (self.open_files(host)?, self.open_files_limit(host).filter(|limit| *limit > 0)?);
        Some(rounded(open as f64 * 100.0 / limit as f64, 1))
    }

    /// Like [`Self::open_files`], but it may return `None` for a process that has less than this share of its limit open.
    pub fn open_files_if_near_limit(&self, host: &Host, percent: f64) -> Option<u64> {
        match self.count_descriptors(host, CHEAP_TO_LIST) {
            Err(ReadError { cause: Cause::TooLarge, .. }) => {
                // The size of the table of descriptors is a bound on their number.
                let slots = host.parsed(self.path("status"), |text| field_value(text, "FDSize")?.parse::<u64>().ok());
                let limit = self.open_files_limit(host)?;
                if slots.is_ok_and(|slots| (slots as f64) < limit as f64 * percent / 100.0) {
                    None
                } else {
                    self.open_files(host)
                }
            }
            count => self.known(host, "open_files", count),
        }
    }

    /// It fails as too large if it would have to list more than `most_listed`.
    fn count_descriptors(&self, host: &Host, most_listed: u64) -> Result<u64, ReadError> {
        let directory = self.path("fd");
        // From Linux 6.2 on, the directory's size is the count. Before that it is 0.
        if host.machine.has_kernel_proc
            && let count @ 1.. = host.open_records(&directory)?.size_bytes
        {
            return Ok(count);
        }
        let mut count = 0;
        host.each_entry(&directory, |_, _, _| {
            count += 1;
            if count > most_listed { Err(Cause::TooLarge) } else { Ok(()) }
        })?;
        Ok(count)
    }
}
