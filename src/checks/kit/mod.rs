//! What the modules share. A host module implements [`HostCheck`], and a service module [`ServiceCheck`].

pub mod certificate_chain;
pub mod connect;
pub mod handshake_budget;
pub mod inspected_stream;
pub mod mysql_client;
pub mod network;
pub mod service_thread;
pub mod sessions;
pub mod tls;
pub mod tls_refusal;

mod address;
mod attempts;
mod board;
mod discovery;
mod finding;
mod greeting_wait;
mod host_check;
mod inventory;
mod leaf_certificate;
mod listing;
mod module;
mod one_per_aspect;
mod probe_error;
mod resolver;
mod service_check;
mod signature_algorithms;
mod target;

pub use address::Address;
pub use attempts::RetryPolicy;
pub use board::{Activity, Board, Claim, Entry, Key, Measurement, Sheet, fit_to_show};
pub use discovery::{Discoverer, Discovery};
#[cfg(test)]
pub use finding::outline;
pub use finding::{Finding, MODULE, Subject, Thresholds, percent, rows_where, show_amount, unless_zero};
pub use handshake_budget::keep_handshakes_in;
pub use host_check::{AnyHostCheck, HOST, HostCheck, Observer, ReadFailure, Reading};
pub use listing::{DiscoveryError, Listing};
pub use module::{About, Check, Module, ModuleKind};
pub use one_per_aspect::one_per_aspect;
pub use probe_error::{ProbeError, Unmeasured, sanitize};
pub use service_check::{Access, AnyServiceCheck, Attempt, ServiceCheck};
pub use target::{DatabaseTarget, Endpoint, Identify, Identity, TargetName, password_from};

use attempts::ServiceRun;
use module::Settings;
use network::Network;
