//! How much each process reads from and writes to storage.

use std::collections::HashMap;
use std::time::Instant;

use super::{Process, Stat};
use crate::host::{Cause, Host, ReadError, amount, field_value};

#[derive(Clone, Copy)]
pub struct IoRates {
    pub read_bytes_per_second: u64,
    pub write_bytes_per_second: u64,
}

#[derive(Clone)]
struct IoSample {
    at: Instant,
    bytes: [u64; 2],
}

/// The counters of several processes, keyed by pid and start time.
pub(in crate::host) struct IoCounters(HashMap<(u32, u64), Result<IoSample, ReadError>>);

/// Measures all these processes over the same interval, so that the wait for a second sample is paid once.
pub fn measure_io(host: &Host, processes: &[&Process]) {
    let key = |process: &Process| (process.stat().pid, process.stat().start_ticks);
    let wanted: Vec<_> = processes.iter().filter(|process| process.io.get().is_none()).collect();
    if wanted.is_empty() {
        return;
    }
    let covers_all = |counters: &IoCounters| wanted.iter().all(|process| counters.0.contains_key(&key(process)));
    let read_all = |_: Option<&IoCounters>| {
        let readings = wanted.iter().map(|process| match read(host, process.stat().pid) {
            Err(error) if error.cause == Cause::Cancelled => Err(error),
            reading => Ok((key(process), reading)),
        });
        readings.collect::<Result<_, _>>().map(IoCounters)
    };
    let Some(pair) = host.known("io counters", host.machine.process_io.pair(covers_all, read_all)) else { return };
    for process in wanted {
        let readings = pair.before.value.0.get(&key(process)).zip(pair.after.value.0.get(&key(process)));
        process.io.get_or_init(|| readings.map(|(before, after)| Ok(rates(&before.clone()?, &after.clone()?))));
    }
}

pub(super) fn take_baseline(host: &Host, stat: &Stat) {
    let counters = || IoCounters(HashMap::from([((stat.pid, stat.start_ticks), read(host, stat.pid))]));
    // A failed reading is kept in the sample, and noted when the rate is asked for.
    let _ = host.machine.process_io.take(|_| Ok(counters()));
}

fn read(host: &Host, pid: u32) -> Result<IoSample, ReadError> {
    host.parsed(format!("proc/{pid}/io"), |text| {
        let counter = |name| amount(field_value(text, name)?);
        Some(IoSample { at: Instant::now(), bytes: [counter("read_bytes")?, counter("write_bytes")?] })
    })
}

/// Returns the bytes that the process has read, and those that it has written, since it started.
pub(super) fn bytes(host: &Host, pid: u32) -> Result<[u64; 2], ReadError> {
    read(host, pid).map(|reading| reading.bytes)
}

fn rates(before: &IoSample, after: &IoSample) -> IoRates {
    let seconds = (after.at - before.at).as_secs_f64();
    let rate = |at: usize| (after.bytes[at].saturating_sub(before.bytes[at]) as f64 / seconds).round() as u64;
    IoRates { read_bytes_per_second: rate(0), write_bytes_per_second: rate(1) }
}
