//! Who may use plain HTTP, in which a token and every result can be read on the way.

use std::cell::Cell;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::config::settings::TlsSettings;

/// Warnings are spaced out, since a scraper that still uses plain HTTP asks again and again.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

const WHAT_TO_DO: &str = "This node takes no plain HTTP from another machine. Use `fleetmind call --url` or `fleetmind mcp \
    --url`, which encrypt by themselves, or https with the certificate that `fleetmind certificate` prints. For a link to \
    the console, run `fleetmind token --url URL`. Behind a proxy that ends TLS, a VPN or a container's mapped port, start \
    the node with --allow-plain-http.";
const CHANGE_THE_TOKEN: &str = "The token in this request has crossed the network in clear: change it.";

pub struct PlainHttp {
    from_this_machine: bool,
    from_others: bool,
    last_warning: Cell<Option<Instant>>,
}

impl PlainHttp {
    pub fn new(settings: &TlsSettings) -> Self {
        Self {
            from_this_machine: !settings.require_tls,
            from_others: settings.allow_plain_http,
            last_warning: Cell::new(None),
        }
    }

    /// Refuses plain HTTP where it is not allowed. The token is not checked, so that the refusal tells a stranger
    /// nothing about it.
    pub(super) fn check(&self, caller: Option<IpAddr>, reached: IpAddr, carries_token: bool) -> Result<(), String> {
        // The kernel drops a packet from elsewhere that claims one of this machine's addresses.
        let is_own = |caller: IpAddr| caller.to_canonical().is_loopback() || caller == reached;
        if caller.is_some_and(is_own) {
            return if self.from_this_machine { Ok(()) } else { Err("this node takes only TLS; use https".to_owned()) };
        }
        if self.from_others {
            return Ok(());
        }
        if !carries_token {
            return Err(WHAT_TO_DO.to_owned());
        }
        if self.last_warning.get().is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
            self.last_warning.set(Some(Instant::now()));
            let caller = caller.map(|caller| caller.to_string());
            tracing::warn!(
                caller,
                "refused a client that sent a token in plain HTTP; if the client is yours, change the token"
            );
        }
        Err(format!("{WHAT_TO_DO} {CHANGE_THE_TOKEN}"))
    }
}
