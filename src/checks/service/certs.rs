//! The certificates of TLS servers: their dates, their names and their chains.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::Status;
use crate::checks::kit::certificate_chain::{Certificate, SoonestEnd};
use crate::checks::kit::tls::{self, Tls, TlsFiles, Verify};
use crate::checks::kit::{
    About, Address, Attempt, Discoverer, Discovery, Endpoint, Finding, ProbeError, ServiceCheck, Subject, TargetName,
    Thresholds, Unmeasured, connect,
};
use crate::platform::sources;

const DAY_SECONDS: f64 = 86_400.0;
/// A certificate with a shorter lifetime than this is judged by the share of it that is left. The default thresholds
/// suit 90 days, and a shorter-lived certificate would spend much of its life under them.
const SHORT_LIFETIME_DAYS: f64 = 70.0;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Certs {
    /// host or host:port.
    targets: Vec<Address>,
    /// For targets that give none.
    port: u16,
    /// Days left under which it is WARN; at most a third of a lifetime of under 70 days.
    warn_days: f64,
    /// The same, for BAD; at most a tenth of such a lifetime.
    crit_days: f64,
    /// The name to ask each target for, and to expect in its certificate, in place of its own.
    server_name: Option<String>,
    /// Expect a target's name in its certificate. For discovered targets, only with server_name.
    verify_name: bool,
    /// A chain that leads to no trusted authority is WARN. It is BAD with true, and passed over with false.
    verify_chain: Option<bool>,
    #[serde(flatten)]
    files: TlsFiles,
    #[serde(flatten)]
    discovery: Discovery,
}

impl Default for Certs {
    fn default() -> Self {
        let (targets, server_name, files, discovery) = Default::default();
        Self {
            targets,
            port: 443,
            warn_days: 30.0,
            crit_days: 7.0,
            server_name,
            verify_name: true,
            verify_chain: None,
            files,
            discovery,
        }
    }
}

pub struct Snapshot {
    taken_at: Timestamp,
    leaf: Certificate,
    soonest_end: SoonestEnd,
    /// Why the certificate is not for the name that was asked for.
    wrong_name: Option<String>,
    /// Why its chain does not verify.
    untrusted: Option<String>,
}

impl ServiceCheck for Certs {
    const ABOUT: &'static About = &About {
        name: "certs",
        summary: "When the certificates of TLS servers expire, and whether they are trusted and for the right name.",
        symptoms: &[
            "WARN or BAD: few days are left to the certificate, or to one in its chain. This is read even if it is not trusted.",
            "WARN: its chain leads to no authority in ca_cert, or else in this host's trust store.",
            "BAD: it has expired, is not valid yet, or is for another name; with verify_chain, its chain is not trusted.",
            "ERROR: no connection, or no certificate in TLS 1.2 or 1.3.",
        ],
        source: &sources::TARGETS,
        other_sources: &[],
    };
    type Target = Endpoint;
    type Prepared = Tls;
    /// The snapshot is `None` if the server's certificate cannot be parsed.
    type Snapshot = Option<Snapshot>;

    fn targets(&self) -> Vec<Endpoint> {
        Endpoint::all(&self.targets, self.port)
    }

    fn discovery(&self) -> Option<Discoverer<'_, Endpoint>> {
        Some(self.discovery.on_port(self.port))
    }

    fn prepare(&self) -> Result<Tls, Unmeasured> {
        // Even with `verify_chain: false`, the authorities decide which chain is used.
        self.files.load(Verify::Chain)
    }

    async fn observe(&self, tls: &Tls, target: &Endpoint, attempt: Attempt<'_>) -> Result<Self::Snapshot, ProbeError> {
        let name = self.server_name.as_ref().unwrap_or(&target.address.host);
        let handshake = tls.inspect(connect::client_first(attempt.network, &target.address).await?.stream, name).await;
        let Some(presented) = handshake.presented else {
            return Err(handshake.stream.err().unwrap_or(Unmeasured("it presented no certificate".into())).into());
        };
        Ok(Certificate::parse(&presented.leaf).map(|leaf| Snapshot {
            taken_at: Timestamp::now(),
            soonest_end: tls.authorities().soonest_end(&leaf, &presented.others),
            leaf,
            wrong_name: tls::verify_name(&presented.leaf, name).err().map(|error| tls.refusal(&error)),
            untrusted: presented.verdict.err().map(|error| tls.refusal(&error)),
        }))
    }

    fn judge(&self, snapshot: &Self::Snapshot, target: &Endpoint, target_name: TargetName) -> Vec<Finding> {
        let Some(Snapshot { taken_at, leaf, soonest_end, wrong_name, untrusted }) = snapshot else {
            return vec![target_name.about("expiry").unmeasured("its certificate cannot be parsed")];
        };
        let mut findings = Vec::new();
        // An inventory's name for a machine is often not the name that its clients use.
        let expects_name = self.verify_name && (!target.is_discovered || self.server_name.is_some());
        if let Some(why) = wrong_name.as_ref().filter(|_| expects_name) {
            findings.push(target_name.about("name").is(Status::Bad, why));
        }
        // Outside its dates a chain fails verification too, which adds nothing to the finding on its expiry.
        let untrusted = untrusted.as_ref().filter(|_| (leaf.begins..soonest_end.at).contains(taken_at));
        if let Some((why, status)) = untrusted.zip(tls::severity(self.verify_chain)) {
            findings.push(target_name.about("chain").is(status, why));
        }
        let mut expiry = self.expiry(leaf, soonest_end, *taken_at, target_name.about("expiry"));
        if self.verify_name && !expects_name {
            expiry.message.push_str("; its name is not checked without server_name");
        }
        findings.push(expiry);
        findings
    }
}

impl Certs {
    fn expiry(&self, leaf: &Certificate, soonest: &SoonestEnd, now: Timestamp, subject: Subject) -> Finding {
        let days_between = |from: Timestamp, to: Timestamp| (to.as_second() - from.as_second()) as f64 / DAY_SECONDS;
        let (ends, lifetime) = (soonest.at, days_between(leaf.begins, leaf.ends));
        // The rule for short lifetimes applies only if the leaf expires first, since renewing a leaf does not renew its
        // issuer.
        let is_short_lived = soonest.issuer.is_none() && lifetime < SHORT_LIFETIME_DAYS;
        let steps_in_a_day = if is_short_lived && lifetime < 3.0 { 1000.0 } else { 10.0 };
        let floored = |days: f64| (days * steps_in_a_day).floor() / steps_in_a_day;
        let days = floored(days_between(now, ends));
        let which = soonest.issuer.as_ref().map_or("it".to_owned(), |name| format!("{name}, in its chain,"));
        if ends < now {
            return subject.is(Status::Bad, format!("{which} expired at {ends:.0}")).with_value(days, "days");
        }
        if leaf.begins > now {
            return subject.is(Status::Bad, format!("it is not valid until {:.0}, by this node's clock", leaf.begins));
        }
        let message = format!("{which} expires in {days} days, at {ends:.0}");
        if !is_short_lived {
            return subject.measures(days, Thresholds::falling("days", self.warn_days, self.crit_days), message);
        }
        let (warn, crit) = (self.warn_days.min(floored(lifetime / 3.0)), self.crit_days.min(floored(lifetime / 10.0)));
        let message = format!("{message}; its lifetime is {} days", floored(lifetime));
        subject.measures(days, Thresholds::falling("days", warn, crit), message)
    }
}
