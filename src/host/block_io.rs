//! Block devices' current rates, from /proc/diskstats.

use std::collections::HashMap;

use procfs::DiskStat;

use super::{Host, ReadError, rounded};

/// The kernel counts in sectors of this size, whatever the device's own is.
pub(super) const SECTOR_BYTES: u64 = 512;

pub(super) type Counters = HashMap<String, DiskStat>;

#[derive(Debug, PartialEq)]
pub struct BlockRates {
    pub reads_per_second: f64,
    pub writes_per_second: f64,
    pub read_bytes_per_second: u64,
    pub write_bytes_per_second: u64,
    pub utilization_percent: f64,
    /// Absent when there was no such request to time.
    pub read_latency_seconds: Option<f64>,
    pub write_latency_seconds: Option<f64>,
    pub in_flight: u64,
}

/// Returns each device's rates under its kernel name.
pub(super) fn rates(host: &Host) -> HashMap<String, BlockRates> {
    let Some(pair) = host.known("I/O rates", host.machine.disk_counters.pair(|_| true, |_| counters(host))) else {
        return HashMap::new();
    };
    let rates_of = |(name, after): (&String, _)| {
        Some((name.clone(), rates_between(pair.before.value.get(name)?, after, pair.seconds())?))
    };
    pair.after.value.iter().filter_map(rates_of).collect()
}

fn counters(host: &Host) -> Result<Counters, ReadError> {
    host.parsed("proc/diskstats", |text| Some(parse(text)).filter(|disks| !disks.is_empty() || text.is_empty()))
}

fn parse(text: &str) -> Counters {
    let disks = text.lines().filter_map(|line| DiskStat::from_line(line).ok());
    let (paths, disks): (Vec<_>, Vec<_>) = disks.partition(|disk| namespace_of(&disk.name).is_some());
    let mut disks: Counters = disks.into_iter().map(|disk| (disk.name.clone(), disk)).collect();
    // Older kernels count a multipath NVMe namespace's I/O on its hidden paths alone.
    let is_uncounted = |name: &String| disks.get(name).is_some_and(|disk| disk.reads == 0 && disk.writes == 0);
    let paths: Vec<_> =
        paths.into_iter().filter_map(|path| Some((namespace_of(&path.name).filter(is_uncounted)?, path))).collect();
    for (name, path) in paths {
        let Some(disk) = disks.get_mut(&name) else { continue };
        for (total, part) in [
            (&mut disk.reads, path.reads),
            (&mut disk.writes, path.writes),
            (&mut disk.sectors_read, path.sectors_read),
            (&mut disk.sectors_written, path.sectors_written),
            (&mut disk.time_reading, path.time_reading),
            (&mut disk.time_writing, path.time_writing),
            (&mut disk.time_in_progress, path.time_in_progress),
            (&mut disk.in_progress, path.in_progress),
        ] {
            *total = total.wrapping_add(part);
        }
    }
    disks
}

/// Returns the namespace (`nvme0n1`) that a multipath NVMe path (`nvme0c2n1`) leads to.
fn namespace_of(path: &str) -> Option<String> {
    let (subsystem, rest) = path.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

/// The counters of the whole disks that have been used. It is for a caller that keeps its own earlier sample.
pub struct DiskCounters(Counters);

impl DiskCounters {
    pub fn read(host: &Host) -> Option<Self> {
        let mut disks = host.known("I/O rates", counters(host))?;
        let whole = host.known("block devices", host.list("sys/block"))?;
        disks.retain(|name, disk| {
            // A loop device that is only read is an image, such as a snap.
            let is_used = disk.writes > 0 || (disk.reads > 0 && !name.starts_with("loop"));
            is_used && whole.iter().any(|entry| entry.name == name.replace('/', "!").as_str())
        });
        Some(Self(disks))
    }

    /// The disks that have transferred the most since boot come first.
    pub fn rates_since(&self, earlier: &Self, seconds: f64) -> Vec<(&str, BlockRates)> {
        let mut disks: Vec<&DiskStat> = self.0.values().collect();
        disks.sort_by_key(|disk| std::cmp::Reverse(disk.sectors_read.saturating_add(disk.sectors_written)));
        let rates = disks
            .into_iter()
            .map(|disk| Some((disk.name.as_str(), rates_between(earlier.0.get(&disk.name)?, disk, seconds)?)));
        rates.flatten().collect()
    }
}

/// Returns `None` if the counters went backwards, which means that the device was replaced.
fn rates_between(before: &DiskStat, after: &DiskStat, seconds: f64) -> Option<BlockRates> {
    let count = |counter: fn(&DiskStat) -> u64| counter(after).checked_sub(counter(before)).map(|count| count as f64);
    // The times are 32-bit counts of milliseconds, which wrap on a busy host.
    let time = |counter: fn(&DiskStat) -> u64| f64::from(counter(after).wrapping_sub(counter(before)) as u32) / 1000.0;
    let (reads, writes) = (count(|disk| disk.reads)?, count(|disk| disk.writes)?);
    let byte_rate = |sectors: f64| (sectors * SECTOR_BYTES as f64 / seconds).round() as u64;
    let latency = |spent: f64, requests: f64| (requests > 0.0).then(|| rounded(spent / requests, 6));
    Some(BlockRates {
        reads_per_second: rounded(reads / seconds, 1),
        writes_per_second: rounded(writes / seconds, 1),
        read_bytes_per_second: byte_rate(count(|disk| disk.sectors_read)?),
        write_bytes_per_second: byte_rate(count(|disk| disk.sectors_written)?),
        utilization_percent: rounded((time(|disk| disk.time_in_progress) * 100.0 / seconds).min(100.0), 1),
        read_latency_seconds: latency(time(|disk| disk.time_reading), reads),
        write_latency_seconds: latency(time(|disk| disk.time_writing), writes),
        in_flight: after.in_progress,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multipath_namespace_has_its_paths_counts_unless_it_has_its_own() {
        let paths = "0 0 nvme0c0n1 3 0 8 0 0 0 0 0 0 0 0\n0 0 nvme0c1n1 4 0 8 0 0 0 0 0 0 0 0";
        for (own, expected) in [(0, 7), (6, 6)] {
            let disks = parse(&format!("{paths}\n259 0 nvme0n1 {own} 0 0 0 0 0 0 0 0 0 0"));
            assert_eq!((disks.len(), disks["nvme0n1"].reads), (1, expected));
        }
    }

    #[test]
    fn rates_follow_from_two_readings_even_across_a_wrap() {
        let before = DiskStat::from_line("8 0 sda 100 0 1000 4294967286 50 0 500 70 0 4294967196 0").unwrap();
        let after = DiskStat::from_line("8 0 sda 120 0 3000 30 50 0 500 70 3 400 0").unwrap();
        let expected = BlockRates {
            reads_per_second: 10.0,
            writes_per_second: 0.0,
            read_bytes_per_second: 512_000,
            write_bytes_per_second: 0,
            utilization_percent: 25.0,
            read_latency_seconds: Some(0.002),
            write_latency_seconds: None,
            in_flight: 3,
        };
        assert_eq!(rates_between(&before, &after, 2.0), Some(expected));
        assert_eq!(rates_between(&after, &before, 2.0), None);
    }
}
