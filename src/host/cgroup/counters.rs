//! The counters of a group that rates are made from.

use super::tree::Controller;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Counters {
    pub cpu_microseconds: Option<u64>,
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
    pub throttled_microseconds: Option<u64>,
    /// The bytes read, then the bytes written.
    pub io_bytes: Option<[u64; 2]>,
}

/// Where a block device is in a stack such as LVM on LUKS on a disk. Each layer counts the same bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layer {
    Top,
    Middle,
    Bottom,
}

impl Counters {
    /// `text` reads a controller's file, given its name in cgroup version 2 and its name in version 1.
    pub fn read(text: impl Fn(Controller, [&str; 2]) -> Option<String>, layer_of: impl FnMut(&str) -> Layer) -> Self {
        let cpu = text(Controller::Cpu, ["cpu.stat"; 2]).unwrap_or_default();
        let cpu_microseconds = value_of(&cpu, "usage_usec")
            .or_else(|| Some(text(Controller::CpuAccounting, ["", "cpuacct.usage"])?.parse::<u64>().ok()? / 1000))
            .or_else(|| value_of(&text(Controller::Core, ["", "cpu.stat"])?, "usage_usec"));
        // Without the cpu controller a group has no quota, so its throttling counts are zero and not unknown.
        let or_zero = |count: Option<u64>| count.or(cpu_microseconds.map(|_| 0));
        let throttled_time =
            value_of(&cpu, "throttled_usec").or_else(|| Some(value_of(&cpu, "throttled_time")? / 1000));
        let io = text(Controller::Io, ["io.stat", "blkio.throttle.io_service_bytes_recursive"]);
        Self {
            cpu_microseconds,
            periods: or_zero(value_of(&cpu, "nr_periods")),
            throttled_periods: or_zero(value_of(&cpu, "nr_throttled")),
            throttled_microseconds: or_zero(throttled_time),
            io_bytes: io.map(|text| io_bytes(&text, layer_of)),
        }
    }
}

/// Finds a key's value in lines of `key value`.
pub(super) fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// Sums the bytes read and written over all devices, from lines such as `8:0 rbytes=1 wbytes=2` or `8:0 Read 1`. Some
/// I/O that enters a stack is no longer charged to the group when it reaches the disk, so this takes the larger of the
/// top and the bottom layer.
fn io_bytes(text: &str, mut layer_of: impl FnMut(&str) -> Layer) -> [u64; 2] {
    let lines: Vec<_> = text.lines().filter_map(|line| Some((layer_of(line.split_once(' ')?.0), line))).collect();
    [(" rbytes=", " Read "), (" wbytes=", " Write ")].map(|(v2, v1)| {
        let count = |line: &str| line.split_once(v2).or(line.split_once(v1))?.1.split(' ').next()?.parse().ok();
        let sum = |layer| {
            lines.iter().filter(|line| line.0 == layer).filter_map(|line| count(line.1)).fold(0, u64::saturating_add)
        };
        sum(Layer::Top).max(sum(Layer::Bottom))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn bytes_that_pass_through_a_stack_count_once() {
        let layer_of = |device: &str| [Layer::Top, Layer::Middle, Layer::Bottom][device[2..].parse::<usize>().unwrap()];
        assert_eq!(io_bytes("9:0 rbytes=5 wbytes=7\n9:1 rbytes=5 wbytes=7\n8:2 rbytes=6 wbytes=0", layer_of), [6, 7]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn both_versions_give_the_same_counters(
            [used, periods, throttled, held] in any::<[u32; 4]>().prop_map(|all| all.map(u64::from)),
            devices in prop::collection::vec(any::<(u32, u32)>(), 0..4),
        ) {
            let io = |line: fn(&(u32, u32)) -> String| devices.iter().map(line).collect::<String>();
            let counts = format!("nr_periods {periods}\nnr_throttled {throttled}");
            let v2 = Counters::read(|_, [name, _]| match name {
                "cpu.stat" => Some(format!("usage_usec {used}\nuser_usec 1\n{counts}\nthrottled_usec {held}")),
                "io.stat" => Some(io(|(read, written)| format!("8:0 rbytes={read} wbytes={written} rios=1 dbytes=7\n"))),
                _ => None,
            }, |_| Layer::Bottom);
            let v1 = Counters::read(|_, [_, name]| match name {
                "cpu.stat" => Some(format!("{counts}\nthrottled_time {held}000")),
                "cpuacct.usage" => Some(format!("{used}000")),
                _ => Some(io(|(read, written)| format!("8:0 Read {read}\n8:0 Write {written}\n8:0 Sync 7\n")) + "Total 7"),
            }, |_| Layer::Bottom);
            prop_assert_eq!(&v1, &v2);
            prop_assert_eq!((v2.cpu_microseconds, v2.throttled_periods), (Some(used), Some(throttled)));
            prop_assert_eq!(v2.io_bytes.unwrap()[1], devices.iter().map(|device| u64::from(device.1)).sum::<u64>());
        }
    }
}
