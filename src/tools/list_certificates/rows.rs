//! Makes a row of each file and of each listener's answer, and finds what is wrong with it.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;

use super::trust::Trust;
use crate::answer::Gap;
use crate::checks::Served;
use crate::host::Host;
use crate::host::certificates::{Certificate, CertificateFile, Content, Endpoint, Survey, shown_path};
use crate::text::redact;

const PLACES_NAMED: usize = 3;
const LONGEST_CHAIN: usize = 16;
const DAY_SECONDS: f64 = 86_400.0;

/// The names of [`Problem`], in its order.
pub const PROBLEMS: [&str; 6] =
    ["absent", "no_certificate", "stale", "expired", "not_yet_valid", "missing_intermediate"];

/// A cause comes before what follows from it: a stale certificate is often an expired one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Problem {
    Absent,
    NoCertificate,
    Stale,
    Expired,
    NotYetValid,
    MissingIntermediate,
}

#[derive(Default)]
pub struct Row {
    pub path: Option<String>,
    pub listener: Option<String>,
    pub server_name: Option<String>,
    pub leaf: Option<Certificate>,
    pub days_left: Option<f64>,
    pub trusted: Option<bool>,
    pub why_untrusted: Option<String>,
    pub used_by: Vec<String>,
    pub named_in: Vec<String>,
    pub problems: Vec<(Problem, String)>,
}

pub fn all(host: &Host, survey: &Survey, served: &[Served]) -> Vec<Row> {
    let trust = Trust::new(survey);
    let files = survey.files.iter().take_while(|_| !host.is_cancelled());
    let mut rows: Vec<Row> = files.map(|(path, file)| of_file(path, file, &trust)).collect();
    let (mut seen, mut failures) = (HashSet::new(), Vec::new());
    for (endpoint, served) in survey.endpoints.iter().zip(served) {
        let parsed = |all: &Vec<_>| all.iter().take(LONGEST_CHAIN).map_while(Certificate::parse).collect::<Vec<_>>();
        match served.as_ref().map(parsed) {
            Ok(chain) if !chain.is_empty() => {
                let row = of_listener(endpoint, &chain, survey, &trust);
                // Several names may lead to one certificate.
                if seen.insert((endpoint.listener, chain[0].der.clone(), row.problems.clone())) {
                    rows.push(row);
                }
            }
            Ok(_) => failures.push((endpoint, "its certificate cannot be parsed")),
            Err(why) => failures.push((endpoint, why.as_str())),
        }
    }
    // The sites of a listener that does not answer make one gap.
    failures.dedup_by_key(|(endpoint, why)| (endpoint.listener, *why));
    for (Endpoint { listener, service, .. }, why) in failures {
        let gap = Gap::failed(format!("the certificate of {service} on {listener}"), why, "look at that service's log");
        host.note(gap.in_general(format!("the certificate of {service} on port {}", listener.port())));
    }
    rows
}

fn of_file(path: &Path, file: &CertificateFile, trust: &Trust) -> Row {
    let named_in: Vec<String> = file.named_in.iter().take(PLACES_NAMED).cloned().collect();
    let place = named_in.first().map_or("a config", String::as_str);
    let mut row = judged(file.chain(), trust);
    row.problems.extend(match file.content {
        Content::Absent => Some((Problem::Absent, format!("it is named in {place}, and does not exist"))),
        Content::NoCertificate => {
            Some((Problem::NoCertificate, format!("it is named in {place}, and holds no certificate that can be read")))
        }
        Content::Chain(_) | Content::Unreadable => None,
    });
    Row { path: Some(shown_path(path)), used_by: file.used_by.iter().cloned().collect(), named_in, ..row }
}

fn of_listener(endpoint: &Endpoint, chain: &[Certificate], survey: &Survey, trust: &Trust) -> Row {
    let mut row = judged(chain, trust);
    if let Some((path, on_disk)) = replacement(endpoint, &chain[0], survey) {
        let (path, service) = (shown_path(path), &endpoint.service);
        let words = format!(
            "it serves a certificate that ends at {}, while {path} holds one that ends at {}: reload {service}",
            chain[0].not_after, on_disk.not_after
        );
        row.problems.insert(0, (Problem::Stale, words));
    }
    Row {
        listener: Some(endpoint.listener.to_string()),
        server_name: endpoint.handshake.server_name.as_deref().map(|name| redact::text(name).into_owned()),
        used_by: vec![endpoint.service.clone()],
        ..row
    }
}

/// The file that the listener would serve after a reload, if that holds another certificate than it serves now.
fn replacement<'s>(
    endpoint: &Endpoint,
    served: &Certificate,
    survey: &'s Survey,
) -> Option<(&'s Path, &'s Certificate)> {
    let leaves = || survey.files.iter().filter_map(|(path, file)| Some((path.as_path(), file, file.chain().first()?)));
    let is_expected = |path: &Path| endpoint.expected.iter().any(|expected| expected == path);
    let takes_any = endpoint.may_present_any || endpoint.expected.is_empty();
    let is_current = leaves().any(|(path, _, leaf)| leaf.der == served.der && (takes_any || is_expected(path)));
    // It may be serving the file that cannot be read.
    let is_unread = |path| survey.files.get(path).is_none_or(|file| matches!(file.content, Content::Unreadable));
    if is_current || endpoint.expected.iter().any(is_unread) {
        return None;
    }
    // Without a config to go by, a later certificate for just the same names is taken for its renewal.
    let is_renewal = |file: &CertificateFile, leaf: &Certificate| {
        endpoint.expected.is_empty()
            && (file.used_by.is_empty() || file.used_by.contains(&endpoint.service))
            && (&leaf.subject, &leaf.names) == (&served.subject, &served.names)
            && leaf.not_before > served.not_before
    };
    leaves().find(|(path, file, leaf)| is_expected(path) || is_renewal(file, leaf)).map(|(path, _, leaf)| (path, leaf))
}

/// What a chain itself tells.
fn judged(chain: &[Certificate], trust: &Trust) -> Row {
    let Some(leaf) = chain.first() else { return Row::default() };
    let (now, verdict) = (Timestamp::now(), trust.judge(chain));
    let mut problems = Vec::new();
    if verdict.ends_at < now {
        let which = verdict.ending_issuer.map_or("it".to_owned(), |name| format!("{name}, in its chain,"));
        problems.push((Problem::Expired, format!("{which} expired at {:.0}", verdict.ends_at)));
    }
    if leaf.not_before > now {
        problems
            .push((Problem::NotYetValid, format!("it is not valid until {}, by this host's clock", leaf.not_before)));
    }
    problems.extend(verdict.missing_intermediate.map(|words| (Problem::MissingIntermediate, words)));
    let days = (verdict.ends_at.as_second() - now.as_second()) as f64 / DAY_SECONDS;
    Row {
        leaf: Some(leaf.clone()),
        days_left: Some((days * 10.0).floor() / 10.0),
        trusted: verdict.is_trusted,
        why_untrusted: verdict.why_untrusted,
        problems,
        ..Row::default()
    }
}
