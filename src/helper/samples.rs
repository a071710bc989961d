//! Samples what some processes run, by a timer on each CPU. No process is stopped or traced, and a thread that starts
//! meanwhile is sampled too.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use serde::{Deserialize, Serialize};

/// About 199 samples a second, which keeps in step with no usual timer.
const PERIOD: Duration = Duration::from_micros(5025);
const MOST_FRAMES: u16 = 48;
/// A CPU fills it in 0.4 seconds at the soonest.
const BUFFER_BYTES: usize = 32 << 10;
const DRAIN_EVERY: Duration = Duration::from_millis(50);
const MOST_STACKS: usize = 20_000;
/// In a call chain, the values from here up mark where the kernel's part and the program's part begin.
const FIRST_MARK: u64 = -4095i64 as u64;
const KERNEL_MARK: u64 = -128i64 as u64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    pub stacks: Vec<(Stack, u32)>,
    /// Samples that found no room. Some may have been of other processes.
    pub lost: u64,
}

/// Addresses of code, the innermost first.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub pid: u32,
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
}

pub(super) fn take(pids: &[u32], duration: Duration, should_continue: &dyn Fn() -> bool) -> Result<Samples, String> {
    let mut samplers = open_all().map_err(|error| format!("the kernel gives no CPU samples: {error}"))?;
    let (end, mut counts, mut lost) = (Instant::now() + duration, HashMap::<Stack, u32>::new(), 0);
    // A process that ends meanwhile has no mappings afterwards, and one that loads a library has more.
    let mut code: HashMap<u32, Vec<Range<u64>>> = pids.iter().map(|pid| (*pid, executable_ranges(*pid))).collect();
    while Instant::now() < end && should_continue() {
        std::thread::sleep(DRAIN_EVERY.min(end.saturating_duration_since(Instant::now())));
        for sampler in &mut samplers {
            while let Some(record) = sampler.next_record() {
                match record.parse_record() {
                    Ok(Record::Sample(sample)) => {
                        let Some(pid) = sample.pid().filter(|pid| code.contains_key(pid)) else { continue };
                        let stack = split(pid, sample.callchain().unwrap_or_default());
                        if counts.len() < MOST_STACKS || counts.contains_key(&stack) {
                            *counts.entry(stack).or_default() += 1;
                        } else {
                            lost += 1;
                        }
                    }
                    Ok(Record::Lost(overflow)) => lost += overflow.lost,
                    _ => {}
                }
            }
        }
    }
    drop(samplers);
    for (pid, ranges) in &mut code {
        ranges.extend(executable_ranges(*pid));
    }
    let stacks = counts.into_iter().map(|(mut stack, count)| {
        keep_only_code(&mut stack.user, code.get(&stack.pid).map_or(&[], Vec::as_slice));
        (stack, count)
    });
    Ok(Samples { stacks: stacks.collect(), lost })
}

fn open_all() -> io::Result<Vec<Sampler>> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let online = stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse::<usize>().ok());
    let open = |cpu| {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder.any_pid().one_cpu(cpu).include_kernel().exclude_hv(false).exclude_idle(true).enabled(true);
        builder.sample(SampleFlag::TID | SampleFlag::CALLCHAIN).sample_max_stack(MOST_FRAMES);
        builder.sample_period(PERIOD.as_nanos() as u64).build()?.sampled(BUFFER_BYTES)
    };
    online.map(open).collect()
}

fn split(pid: u32, chain: &[u64]) -> Stack {
    let (mut stack, mut is_in_kernel) = (Stack { pid, kernel: Vec::new(), user: Vec::new() }, false);
    for &address in chain {
        match address {
            FIRST_MARK.. => is_in_kernel = address == KERNEL_MARK,
            _ if is_in_kernel => stack.kernel.push(address),
            _ => stack.user.push(address),
        }
    }
    stack
}

/// Where a program keeps no frame pointer, the kernel takes words of its memory for callers' addresses. Those could be
/// anything, a secret included, so the chain ends before the first one that points at no code.
fn keep_only_code(frames: &mut Vec<u64>, code: &[Range<u64>]) {
    let is_code = |address: &&u64| code.iter().any(|range| range.contains(address));
    frames.truncate(frames.iter().take_while(is_code).count());
}

fn executable_ranges(pid: u32) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-').filter(|_| rest.as_bytes().get(2) == Some(&b'x'))?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_of_memory_that_passes_for_a_caller_is_not_sent() {
        const USER_MARK: u64 = -512i64 as u64;
        let password = u64::from_le_bytes(*b"hunter22");
        let mut stack = split(7, &[KERNEL_MARK, 0xffff_ffff_8100_0000, USER_MARK, 0x1010, 0x1020, password, 0x1030]);
        keep_only_code(&mut stack.user, &[0x1000..0x2000, 0x4000..0x5000]);
        assert_eq!(stack, Stack { pid: 7, kernel: vec![0xffff_ffff_8100_0000], user: vec![0x1010, 0x1020] });
    }
}
