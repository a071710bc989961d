//! The keys that apply to all modules.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::explain::{self, Key};
use crate::checks::kit::RetryPolicy;
use crate::checks::rules::{Dependency, Runbook, Window};
use crate::config::{canonical, conform};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 86_400);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct General {
    /// How often a daemon runs each module unasked. 0 means never.
    #[schemars(range(max = 31_622_400))]
    check_interval_seconds: f64,
    /// For one attempt at one target. A tool call's own deadline may end it sooner.
    #[schemars(range(max = 3600))]
    timeout_seconds: f64,
    /// More attempts at a target that did not answer. A refused password is not tried again.
    #[schemars(range(max = 10))]
    retries: u32,
    /// The wait before the first retry. It doubles each time.
    #[schemars(range(max = 60_000))]
    retry_backoff_ms: u64,
    /// Targets that are being tried at once.
    #[schemars(range(max = 1024))]
    max_concurrency: usize,
    /// By module: another interval, timeout or way to retry.
    #[serde(skip_serializing)]
    module_overrides: BTreeMap<String, Override>,
    /// Copied into each report. Those that `label` would accept are the node's labels too, unless it has the same key.
    pub labels: BTreeMap<String, String>,
    /// Advice to attach to findings that are not OK. Each field comes from the first rule that fits and has it.
    pub runbooks: Vec<Runbook>,
}

impl Default for General {
    fn default() -> Self {
        let (module_overrides, labels, runbooks) = Default::default();
        Self {
            check_interval_seconds: 60.0,
            timeout_seconds: 30.0,
            retries: 0,
            retry_backoff_ms: 500,
            max_concurrency: 256,
            module_overrides,
            labels,
            runbooks,
        }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
struct Override {
    #[schemars(range(max = 3600))]
    timeout_seconds: Option<f64>,
    #[schemars(range(max = 10))]
    retries: Option<u32>,
    #[schemars(range(max = 60_000))]
    retry_backoff_ms: Option<u64>,
    /// As in 30s, 5m or 1h. With `off`, the module runs only when someone asks.
    interval: Option<Interval>,
}

/// How often a module runs unasked. Zero means never.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Interval(Duration);

impl TryFrom<String> for Interval {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let with_units =
            || text.trim().parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok();
        let length = match text.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) if conform::switch(&text) == Some(false) => Some(Duration::ZERO),
            Err(_) => with_units(),
        };
        length
            .filter(|length| *length <= LONGEST_INTERVAL)
            .map(Self)
            .ok_or("write a time of up to a year, such as 30s, 5m or 1h30m, or `off`")
    }
}

impl General {
    fn override_of(&self, module: &str) -> Override {
        let own = self.module_overrides.iter().find(|(name, _)| canonical(name) == module);
        own.map(|(_, own)| own.clone()).unwrap_or_default()
    }

    /// How often a daemon runs the module unasked, if it does.
    pub fn interval(&self, module: &str) -> Option<Duration> {
        let Interval(interval) =
            self.override_of(module).interval.unwrap_or(Interval(Duration::from_secs_f64(self.check_interval_seconds)));
        (!interval.is_zero()).then(|| interval.max(SHORTEST_INTERVAL))
    }

    /// As in checkfleet, a timeout or a bound of zero means the default.
    pub fn retry_policy(&self, module: &str) -> RetryPolicy {
        let own = self.override_of(module);
        let timeout = own.timeout_seconds.into_iter().chain([self.timeout_seconds]).find(|seconds| *seconds > 0.0);
        RetryPolicy {
            timeout: Duration::from_secs_f64(timeout.unwrap_or(Self::default().timeout_seconds)),
            retries: own.retries.unwrap_or(self.retries),
            backoff: Duration::from_millis(own.retry_backoff_ms.unwrap_or(self.retry_backoff_ms)),
        }
    }

    pub fn concurrency(&self) -> usize {
        if self.max_concurrency == 0 { Self::default().max_concurrency } else { self.max_concurrency }
    }
}

// These keys are read rule by rule, so this type serves only the reference.
#[derive(JsonSchema)]
#[allow(dead_code)]
struct RuleKeys {
    /// When findings are expected. The first window that fits a finding and is active decides.
    maintenance: Option<Vec<Window>>,
    /// A BAD or ERROR finding is lowered to WARN while the one that it depends on is BAD or ERROR.
    depends_on: Option<Vec<Dependency>>,
}

/// The keys that apply to all modules, for the config's reference.
pub fn reference() -> Vec<Key> {
    [conform::schema::<General>(), conform::schema::<RuleKeys>()].iter().flat_map(explain::keys).collect()
}
