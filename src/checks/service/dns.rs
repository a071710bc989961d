//! Whether names resolve, to what is expected, at each resolver.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{RData, RecordType};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout_at;

use crate::answer::Status;
use crate::checks::kit::{
    About, Access, Address, Attempt, Finding, Identify, Identity, ProbeError, ServiceCheck, Subject, TargetName,
    Thresholds, Unmeasured, one_per_aspect, sanitize, unless_zero,
};
use crate::platform::sources;

/// Each resolver is given up on this long before the attempt ends, so that a silent one does not lose the others'
/// answers.
const MARGIN: Duration = Duration::from_millis(20);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dns {
    /// Each is asked of every resolver.
    targets: Vec<Target>,
    /// host or host:port. Without any, those of /etc/resolv.conf.
    resolvers: Vec<Address>,
    /// A lower TTL is WARN; 0 is off. A cache counts TTLs down, so use it with authoritative servers.
    min_ttl_seconds: u32,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// In full: no search domain is added.
    name: Address,
    /// A, AAAA, CNAME, MX, NS, PTR, SOA, SRV or TXT.
    #[serde(default, rename = "type")]
    kind: Kind,
    /// All the values that it must have, in any order. For SOA, the serial.
    #[serde(default)]
    expect: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    #[default]
    A,
    Aaaa,
    Cname,
    Mx,
    Ns,
    Ptr,
    Soa,
    Srv,
    Txt,
}

impl Kind {
    fn record_type(self) -> RecordType {
        use RecordType::{A, AAAA, CNAME, MX, NS, PTR, SOA, SRV, TXT};
        [A, AAAA, CNAME, MX, NS, PTR, SOA, SRV, TXT][self as usize]
    }

    /// Normalises a value, so that equal values compare as equal.
    fn comparable(self, value: &str) -> String {
        match (self, value.trim().parse::<IpAddr>()) {
            (Self::Txt, _) => value.to_owned(),
            (_, Ok(ip)) => ip.to_string(),
            _ => value.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.').to_lowercase(),
        }
    }
}

impl Identify for Target {
    fn identity(&self) -> Identity {
        let label = format!("{}/{}", self.name.host, self.kind.record_type());
        Identity { label, ..Identity::at(&self.name, None) }
    }
}

/// What one resolver says. The error is a fault that it reports, such as NXDOMAIN.
type Reply = Result<Answer, String>;

pub struct Answer {
    values: BTreeSet<String>,
    ttl: u32,
}

impl ServiceCheck for Dns {
    const ABOUT: &'static About = &About {
        name: "dns",
        summary: "Whether names resolve, to what is expected, at each resolver.",
        symptoms: &[
            "BAD: a resolver says that there is no such record, fails to resolve it, or gives other values than expect.",
            "WARN: a TTL is under min_ttl_seconds, or resolvers disagree on a zone's serial.",
            "ERROR: a resolver does not answer, or refuses this node.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    const ACCESS: Access =
        Access { needs: "UDP and TCP to each resolver, which must take queries from this node.", grant: None };
    type Target = Target;
    type Prepared = ();
    /// Each resolver, with its reply.
    type Snapshot = Vec<(Address, Result<Reply, Unmeasured>)>;

    fn targets(&self) -> Vec<Target> {
        self.targets.clone()
    }

    fn prepare(&self) -> Result<(), Unmeasured> {
        Ok(())
    }

    async fn observe(&self, (): &(), target: &Target, attempt: Attempt<'_>) -> Result<Self::Snapshot, ProbeError> {
        let resolvers = if self.resolvers.is_empty() { &attempt.network.name_servers } else { &self.resolvers };
        let replies = join_all(resolvers.iter().map(|resolver| ask(resolver, target, attempt))).await;
        if let Some(Err(why)) = replies.first().filter(|_| replies.iter().all(Result::is_err)) {
            return Err(why.clone().into());
        }
        Ok(resolvers.iter().cloned().zip(replies).collect())
    }

    fn judge(&self, replies: &Self::Snapshot, target: &Target, target_name: TargetName) -> Vec<Finding> {
        let (subject, mut findings, mut distinct) = (target_name.about("answer"), Vec::new(), BTreeSet::new());
        for (resolver, reply) in replies {
            findings.push(match reply {
                Err(why) => subject.unmeasured(why),
                Ok(Err(fault)) => subject.is(Status::Bad, format!("{resolver} {fault}")),
                Ok(Ok(answer)) => {
                    distinct.insert(listed(&answer.values));
                    self.judge_answer(resolver, answer, target, subject)
                }
            });
        }
        // Only a zone's serial must agree. Other records may rightly differ from place to place.
        if target.kind == Kind::Soa && distinct.len() > 1 {
            let message = format!("resolvers disagree on the serial: {}", listed(&distinct));
            findings.push(target_name.about("consistency").is(Status::Warn, message));
        }
        one_per_aspect(findings)
    }
}

impl Dns {
    fn judge_answer(
        &self,
        resolver: &Address,
        Answer { values, ttl }: &Answer,
        target: &Target,
        subject: Subject,
    ) -> Finding {
        let expected: BTreeSet<String> = target.expect.iter().map(|value| target.kind.comparable(value)).collect();
        let said = format!("{resolver} gives {}", listed(values));
        if !expected.is_empty() && expected != *values {
            return subject.is(Status::Bad, format!("{said}, not {}", listed(&expected)));
        }
        let thresholds = Thresholds::falling("seconds", unless_zero(self.min_ttl_seconds.into()), None);
        subject.measures((*ttl).into(), thresholds, format!("{said}, with a TTL of {ttl} s"))
    }
}

fn listed(values: &BTreeSet<String>) -> String {
    sanitize(&values.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
}

async fn ask(resolver: &Address, target: &Target, attempt: Attempt<'_>) -> Result<Reply, Unmeasured> {
    let (name, kind) = (&target.name.host, target.kind.record_type());
    let asked = timeout_at(attempt.deadline - MARGIN, attempt.network.ask(resolver, name, kind)).await;
    let reply = match asked.unwrap_or(Ok(Err(NetError::Timeout)))? {
        Ok(reply) => reply,
        Err(error) if error.is_nx_domain() => return Ok(Err("says that there is no such name".into())),
        Err(error) if error.is_no_records_found() => return Ok(Err(format!("says that it has no {kind} record"))),
        Err(NetError::Dns(DnsError::ResponseCode(ResponseCode::ServFail))) => {
            return Ok(Err("fails to resolve it (SERVFAIL)".into()));
        }
        Err(NetError::Timeout) => return Err(Unmeasured(format!("no answer from {resolver}"))),
        Err(error) => return Err(Unmeasured::because(&format!("asking {resolver}"), &error)),
    };
    let value = |data: &RData| match data {
        RData::SOA(zone) => zone.serial.to_string(),
        RData::TXT(text) => String::from_utf8_lossy(&text.txt_data.concat()).into_owned(),
        other => target.kind.comparable(&other.to_string()),
    };
    let records = || reply.answers.iter().filter(|record| record.record_type() == kind);
    if records().next().is_none() && !reply.metadata.recursion_available {
        return Err(Unmeasured(format!("{resolver} gives only an alias, and does not follow it")));
    }
    let ttl = records().map(|record| record.ttl).min().ok_or(format!("says that it has no {kind} record"));
    Ok(ttl.map(|ttl| Answer { values: records().map(|record| value(&record.data)).collect(), ttl }))
}
