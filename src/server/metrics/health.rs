//! The series about nodes and their findings.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::findings::{FindingSample, NodeFindings, ScheduledCheck};
use crate::text::printable;

/// What one scrape says of the fleet's health.
#[derive(Debug, Default)]
pub struct Health {
    pub is_of_fleet: bool,
    /// Whether the link to the other nodes works. Only a scrape of the fleet says.
    pub is_link_up: Option<bool>,
    pub nodes: Vec<NodeHealth>,
    pub retired: Vec<String>,
}

#[derive(Debug, Default)]
pub struct NodeHealth {
    pub name: String,
    pub is_self: bool,
    /// `None` if the scraped node cannot tell.
    pub is_up: Option<bool>,
    /// A node's own scrape has no other node's labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// How long its absence is still silenced.
    pub silence_remaining_seconds: Option<f64>,
    /// `None` if they are unknown.
    pub findings: Option<NodeFindings>,
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

fn gauge<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl Iterator<Item = (Labels<'a>, f64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in samples {
        let mut sample = family.encode_family(&labels)?;
        // A whole number is written without a fraction, as the other gauges are.
        if value.fract() == 0.0 && value.abs() < 1e15 {
            sample.encode_gauge(&(value as i64))?;
        } else {
            sample.encode_gauge(&value)?;
        }
    }
    Ok(())
}

/// A node's labels as Prometheus takes them. The prefix keeps a key such as `job` or `node` from replacing one of
/// Prometheus's own labels. Of two keys that become the same name, the first is kept.
fn info_labels(labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut valid = BTreeMap::new();
    for (key, value) in labels {
        let name = format!("label_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        valid.entry(name).or_insert_with(|| printable::text(value).into_owned());
    }
    valid
}

impl Health {
    fn of_nodes(&self, value: fn(&NodeHealth) -> Option<f64>) -> impl Iterator<Item = (Labels<'_>, f64)> {
        self.nodes.iter().filter_map(move |node| Some((vec![("node", node.name.as_str())], value(node)?)))
    }

    /// Each node's findings, with the labels that tell whose they are.
    fn known_findings(&self) -> impl Iterator<Item = (Labels<'_>, &NodeFindings)> {
        self.nodes.iter().filter_map(|node| {
            Some((Vec::from_iter(self.is_of_fleet.then_some(("node", node.name.as_str()))), node.findings.as_ref()?))
        })
    }

    fn of_checks(&self, value: fn(&ScheduledCheck) -> Option<f64>) -> impl Iterator<Item = (Labels<'_>, f64)> {
        self.known_findings().flat_map(move |(node, known)| {
            known.checks.iter().filter_map(move |check| {
                Some(([node.as_slice(), &[("check", check.check.as_str())]].concat(), value(check)?))
            })
        })
    }

    fn findings(&self) -> impl Iterator<Item = (Labels<'_>, &FindingSample)> {
        self.known_findings().flat_map(|(node, known)| {
            known.findings.iter().map(move |finding| {
                let FindingSample { check, target, aspect, .. } = finding;
                let subject = [("check", check.as_str()), ("target", target.as_str()), ("aspect", aspect.as_str())];
                ([node.as_slice(), &subject].concat(), finding)
            })
        })
    }

    fn encode_nodes(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        gauge(encoder, "self_info", "The node that was scraped.", self.of_nodes(|node| node.is_self.then_some(1.0)))?;
        let link = self.is_link_up.map(|is_up| (Labels::new(), f64::from(is_up)));
        gauge(encoder, "link_up", "0 while the scraped node cannot reach the broker.", link.into_iter())?;
        let up = self.of_nodes(|node| node.is_up.map(f64::from));
        gauge(encoder, "node_up", "0 for a node that should be there, and is not.", up)?;

        let labelled: Vec<_> = self
            .nodes
            .iter()
            .filter_map(|node| Some((node.name.as_str(), info_labels(node.labels.as_ref()?))))
            .collect();
        let info = labelled.iter().map(|(node, labels)| {
            let labels = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            (std::iter::once(("node", *node)).chain(labels).collect(), 1.0)
        });
        gauge(encoder, "node_info", "A node's labels.", info)?;

        let silenced = self.of_nodes(|node| Some(f64::from(node.silence_remaining_seconds.is_some())));
        gauge(encoder, "node_silenced", "1 if a silence covers the node's absence.", silenced)?;
        let remaining = self.of_nodes(|node| node.silence_remaining_seconds);
        gauge(encoder, "node_silence_remaining_seconds", "Time until that silence ends.", remaining)?;
        let retired = self.retired.iter().map(|name| (vec![("node", name.as_str())], 1.0));
        gauge(encoder, "node_retired", "1 for a node that was retired.", retired)
    }

    fn encode_findings(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let asked = self.nodes.iter().filter(|node| self.is_of_fleet || node.is_self);
        let known = asked.map(|node| {
            let labels = Vec::from_iter(self.is_of_fleet.then_some(("node", node.name.as_str())));
            (labels, f64::from(node.findings.is_some()))
        });
        gauge(encoder, "findings_known", "0 if the node did not give its findings.", known)?;
        let omitted = self.known_findings().map(|(labels, known)| (labels, f64::from(known.omitted)));
        gauge(
            encoder,
            "findings_omitted",
            "Findings that did not fit in the scrape, the least urgent first.",
            omitted,
        )?;

        let intervals = self.of_checks(|check| Some(check.interval_seconds));
        gauge(encoder, "check_interval_seconds", "Time between the runs of a check.", intervals)?;
        let ages = self.of_checks(|check| check.age_seconds);
        gauge(encoder, "findings_age_seconds", "Time since a check's findings were measured.", ages)?;

        let statuses = self.findings().map(|(labels, finding)| (labels, f64::from(finding.status as u8)));
        gauge(encoder, "finding_status", "0 is OK, 1 WARN, 2 BAD and 3 ERROR.", statuses)?;
        let silenced = self.findings().map(|(labels, finding)| (labels, f64::from(finding.silenced)));
        gauge(encoder, "finding_silenced", "1 if the finding should raise no alert.", silenced)?;
        let values = self.findings().filter_map(|(mut labels, finding)| {
            labels.push(("unit", finding.unit.as_str()));
            Some((labels, finding.value?))
        });
        gauge(encoder, "finding_value", "What was measured.", values)
    }
}

impl Collector for Health {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_nodes(&mut encoder)?;
        self.encode_findings(&mut encoder)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use prometheus_client::registry::Registry;
    use proptest::prelude::*;

    use super::super::findings::tests::any_findings;
    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_gives_valid_and_distinct_series_of_bounded_size(
            findings in any_findings(),
            labels in prop::collection::btree_map("[a1._/é\"\n-]{0,2}", "[a\n\0\\\\\"]{0,3}", 0..6),
            max_bytes in 1000..20_000_usize,
        ) {
            static SERIES: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
                let label = r#"[a-z][a-zA-Z0-9_]*="([^"\\\x00-\x1f]|\\["\\])*""#;
                regex::Regex::new(&format!(r"^[a-z_]+\{{{label}(,{label})*\}}$")).unwrap()
            });
            let name = "a\"} 1".to_owned();
            let findings = Some(findings.bounded(&name, max_bytes));
            let node = NodeHealth { name, labels: Some(labels), findings, ..NodeHealth::default() };
            let (mut registry, mut text) = (Registry::with_prefix("fleetmind"), String::new());
            registry.register_collector(Box::new(Health { is_of_fleet: true, nodes: vec![node], ..Health::default() }));
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();

            let (mut seen, mut bytes) = (HashSet::new(), 0);
            for line in text.lines().filter(|line| !line.starts_with('#')) {
                let series = line.rsplit_once(' ').unwrap().0;
                prop_assert!(SERIES.is_match(series) && seen.insert(series), "{line}");
                let names: Vec<&str> = series.split(",label_").skip(1).filter_map(|rest| rest.split('=').next()).collect();
                prop_assert_eq!(names.len(), HashSet::<&&str>::from_iter(&names).len());
                bytes += if series.contains("check=") { line.len() + 1 } else { 0 };
            }
            prop_assert!(bytes <= max_bytes + max_bytes / 10, "{bytes}");
        }
    }
}
