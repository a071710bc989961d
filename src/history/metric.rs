//! Every metric that is recorded, and choosing among them.

use crate::text::glob::Glob;
use crate::text::suggest;

const MIB: f64 = 1_048_576.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// The value is near zero while nothing happens, as CPU use is.
    Rate,
    /// The value stays where it was left, as memory use does.
    Level,
}

#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub shape: Shape,
    /// The smallest departure that is worth ranking. It is `None` for a metric that only repeats another.
    pub min_departure: Option<f64>,
}

macro_rules! metrics {
    ($($constant:ident = $name:literal, $shape:ident, $min_departure:expr;)+) => {
        $(pub const $constant: &Metric = &Metric { name: $name, shape: Shape::$shape, min_departure: $min_departure };)+
        pub const ALL: &[&Metric] = &[$($constant),+];
    };
}

metrics! {
    CPU_BUSY = "cpu_busy_percent", Rate, Some(10.0);
    CPU_USER = "cpu_user_percent", Rate, None;
    CPU_SYSTEM = "cpu_system_percent", Rate, None;
    CPU_IOWAIT = "cpu_iowait_percent", Rate, Some(10.0);
    CPU_STEAL = "cpu_steal_percent", Rate, Some(10.0);
    CPU_PRESSURE = "cpu_pressure_percent", Rate, Some(20.0);
    LOAD = "load1", Rate, Some(2.0);
    TASKS = "total_tasks", Level, Some(200.0);
    OPEN_FILES = "open_files", Level, Some(2000.0);
    MEMORY_USED = "memory_used_bytes", Level, Some(128.0 * MIB);
    MEMORY_USED_PERCENT = "memory_used_percent", Level, None;
    MEMORY_AVAILABLE = "memory_available_bytes", Level, None;
    MEMORY_PRESSURE = "memory_pressure_percent", Rate, Some(5.0);
    SWAP_USED = "swap_used_bytes", Level, Some(64.0 * MIB);
    IO_PRESSURE = "io_pressure_percent", Rate, Some(10.0);
    DISK_READ = "disk_read_bytes_per_second", Rate, Some(20.0 * MIB);
    DISK_WRITE = "disk_write_bytes_per_second", Rate, Some(20.0 * MIB);
    DISK_UTILIZATION = "disk_utilization_percent", Rate, Some(20.0);
    DISK_LATENCY = "disk_latency_seconds", Rate, Some(0.05);
    NETWORK_RX = "network_rx_bytes_per_second", Rate, Some(10.0 * MIB);
    NETWORK_TX = "network_tx_bytes_per_second", Rate, Some(10.0 * MIB);
    NETWORK_ERRORS = "network_errors_per_second", Rate, Some(10.0);
    FILESYSTEM_USED = "filesystem_used_percent", Level, Some(2.0);
    FILESYSTEM_AVAILABLE = "filesystem_available_bytes", Level, None;
    FILESYSTEM_INODES = "filesystem_inodes_used_percent", Level, Some(3.0);
    TEMPERATURE = "temperature_celsius", Level, Some(10.0);
    PROCESS_CPU = "process_cpu_percent", Rate, Some(10.0);
    PROCESS_RSS = "process_rss_bytes", Level, Some(8.0 * MIB);
    PROCESS_READ = "process_read_bytes_per_second", Rate, Some(20.0 * MIB);
    PROCESS_WRITE = "process_write_bytes_per_second", Rate, Some(20.0 * MIB);
    CGROUP_CPU = "cgroup_cpu_percent", Rate, Some(20.0);
    CGROUP_THROTTLED = "cgroup_throttled_percent", Rate, Some(10.0);
    CGROUP_MEMORY = "cgroup_memory_bytes", Level, Some(128.0 * MIB);
}

pub const PROCESS_PREFIX: &str = "process_";
pub const CGROUP_PREFIX: &str = "cgroup_";

pub fn named(name: &str) -> Option<&'static Metric> {
    ALL.iter().copied().find(|metric| metric.name == name)
}

/// Whether the metric is recorded only while its process or group is among the top ones.
pub fn is_top_only(name: &str) -> bool {
    name.starts_with(PROCESS_PREFIX) || name.starts_with(CGROUP_PREFIX)
}

/// `METRIC` or `METRIC:SUBJECT`. Either may be a glob, and the first words of a metric's name are enough.
pub struct Selector {
    /// The selector as the caller wrote it.
    pub text: String,
    metrics: Vec<&'static str>,
    subject: Option<Glob>,
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, subject) = text.split_once(':').map_or((text, None), |(name, subject)| (name, Some(subject)));
        let (whole, start) = (Glob::new(name)?, format!("{}_", name.trim().trim_end_matches('_').to_lowercase()));
        let names = ALL.iter().map(|metric| metric.name);
        let metrics: Vec<_> = names.clone().filter(|name| whole.fits(name) || name.starts_with(&start)).collect();
        if metrics.is_empty() {
            return Err(suggest::unknown("metric", name, names));
        }
        Ok(Self { text: text.to_owned(), metrics, subject: subject.map(Glob::new).transpose()? })
    }

    /// A process, whose subject is `name[pid]`, is also chosen by its name or its whole pid.
    pub fn fits(&self, metric: &str, subject: &str) -> bool {
        let process = subject.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        let fits = |glob: &Glob| {
            glob.fits(subject) || process.is_some_and(|(name, pid)| glob.fits(name) || glob.equals_literally(pid))
        };
        self.metrics.contains(&metric) && self.subject.as_ref().is_none_or(fits)
    }

    pub fn needs_top(&self) -> bool {
        self.metrics.iter().any(|name| is_top_only(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_takes_names_their_first_words_globs_and_subjects() {
        for (selector, metric, subject, fits) in [
            ("load1", "load1", "", true),
            ("CPU", "cpu_steal_percent", "", true),
            ("cpu", "process_cpu_percent", "db[7]", false),
            ("*pressure*", "io_pressure_percent", "", true),
            ("filesystem:/var", "filesystem_used_percent", "/var", true),
            ("filesystem:/var", "filesystem_used_percent", "/var/log", false),
            ("process_rss:db", "process_rss_bytes", "db[7]", true),
            ("process:7", "process_rss_bytes", "db[7]", true),
            ("process:*2", "process_rss_bytes", "apache2[7]", true),
            ("process:*2", "process_rss_bytes", "db[812]", false),
            ("process:kworker/0:1[9]", "process_cpu_percent", "kworker/0:1[9]", true),
        ] {
            assert_eq!(Selector::parse(selector).unwrap().fits(metric, subject), fits, "{selector}");
        }
        assert!(Selector::parse("swap_use_bytes").err().unwrap().contains("did you mean `swap_used_bytes`"));
    }
}
