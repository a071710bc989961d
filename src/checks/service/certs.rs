use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chain::{Certificate, SoonestEnd};
use super::tls::{self, Tls, TlsFiles, Verify};
use super::{Address, Attempt, Discovery, Found, Identity, NO_CREDENTIALS, Probed, Service, Unmeasured, greeting};
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::finding::{Scale, Subject};
use crate::checks::module::{About, Settings};

const DAY_SECONDS: f64 = 86_400.0;
/// The thresholds' defaults suit a certificate of 90 days. A shorter one would spend much of its life under them.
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

impl Settings for Certs {
    const ABOUT: &'static About = &About {
        name: "certs",
        summary: "When the certificates of TLS servers expire, and whether they are trusted and for the right name.",
        symptoms: &[
            "WARN or BAD: few days are left to the certificate, or to one in its chain. This is read even if it is not trusted.",
            "WARN: its chain leads to no authority in ca_cert, or else in this host's trust store.",
            "BAD: it has expired, is not valid yet, or is for another name; with verify_chain, its chain is not trusted.",
            "ERROR: no connection, or no certificate in TLS 1.2 or 1.3.",
        ],
        needs: NO_CREDENTIALS,
        grant: None,
    };
}

pub struct Target {
    address: Address,
    alias: Option<String>,
    /// An inventory knows a machine by another name than its clients do.
    is_written: bool,
}

impl Service for Certs {
    type Target = Target;
    type Prepared = Tls;

    fn targets(&self) -> Vec<Target> {
        self.targets
            .iter()
            .map(|address| Target { address: address.or_port(self.port), alias: None, is_written: true })
            .collect()
    }

    fn discovery(&self) -> Option<&Discovery> {
        Some(&self.discovery)
    }

    fn discovered(&self, found: Found) -> Option<Target> {
        Some(Target { address: found.address.or_port(self.port), alias: found.alias, is_written: false })
    }

    fn identify(&self, target: &Target) -> Identity {
        Identity::at(&target.address, target.alias.as_ref())
    }

    fn prepare(&self) -> Result<Tls, Unmeasured> {
        // Even where trust is passed over, the authorities decide which chain is used.
        self.files.load(Verify::Chain)
    }

    async fn probe(&self, tls: &Tls, target: &Target, attempt: Attempt<'_>) -> Probed {
        let name = self.server_name.as_ref().unwrap_or(&target.address.host);
        let handshake = tls.inspect(greeting::connect(attempt.network, &target.address).await?.stream, name).await;
        let Some(seen) = handshake.seen else {
            return Err(handshake.stream.err().unwrap_or(Unmeasured("it presented no certificate".into())));
        };
        let Some(leaf) = Certificate::parse(&seen.leaf) else {
            return Ok(vec![attempt.about("expiry").unmeasured("its certificate cannot be parsed")]);
        };
        let (now, soonest) = (Timestamp::now(), tls.authorities().soonest_end(&leaf, &seen.others));
        let expects_name = self.verify_name && (target.is_written || self.server_name.is_some());
        let wrong_name = tls::verify_name(&seen.leaf, name).err().filter(|_| expects_name).zip(Some(Status::Bad));
        // Out of its dates it fails verification too, which says nothing new.
        let untrusted = seen.verdict.err().filter(|_| (leaf.begins..soonest.at).contains(&now));
        let faults = [("name", wrong_name), ("chain", untrusted.zip(tls::severity(self.verify_chain)))].into_iter();
        let faults = faults.filter_map(|(aspect, fault)| {
            fault.map(|(error, status)| attempt.about(aspect).is(status, tls.refusal(&error)))
        });
        let mut expiry = self.expiry(&leaf, &soonest, now, attempt.about("expiry"));
        if self.verify_name && !expects_name {
            expiry.message.push_str("; its name is not checked without server_name");
        }
        Ok(faults.chain([expiry]).collect())
    }
}

impl Certs {
    fn expiry(&self, leaf: &Certificate, soonest: &SoonestEnd, now: Timestamp, subject: Subject) -> Finding {
        let days_between = |from: Timestamp, to: Timestamp| (to.as_second() - from.as_second()) as f64 / DAY_SECONDS;
        let (ends, lifetime) = (soonest.at, days_between(leaf.begins, leaf.ends));
        // An issuer that ends before what it signed is not renewed with it, however short its own life.
        let is_short_lived = soonest.issuer.is_none() && lifetime < SHORT_LIFETIME_DAYS;
        let steps_in_a_day = if is_short_lived && lifetime < 3.0 { 1000.0 } else { 10.0 };
        let floored = |days: f64| (days * steps_in_a_day).floor() / steps_in_a_day;
        let days = floored(days_between(now, ends));
        let which = soonest.issuer.as_ref().map_or("it".to_owned(), |name| format!("{name}, in its chain,"));
        if ends < now {
            return subject.is(Status::Bad, format!("{which} expired at {ends:.0}")).counting(days, "days");
        }
        if leaf.begins > now {
            return subject.is(Status::Bad, format!("it is not valid until {:.0}, by this node's clock", leaf.begins));
        }
        let message = format!("{which} expires in {days} days, at {ends:.0}");
        if !is_short_lived {
            return subject.measures(days, Scale::falling("days", self.warn_days, self.crit_days), message);
        }
        let (warn, crit) = (self.warn_days.min(floored(lifetime / 3.0)), self.crit_days.min(floored(lifetime / 10.0)));
        let message = format!("{message}; its lifetime is {} days", floored(lifetime));
        subject.measures(days, Scale::falling("days", warn, crit), message)
    }
}
