//! What programs and stored data rely on, against the snapshots in integration/contract. Those are only ever added to.

mod facts;
mod interfaces;
mod peers;
mod stored;

const SNAPSHOTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/contract");
