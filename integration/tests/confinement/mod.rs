//! What a server gives up, and how it is packaged. `just lab` shows the rest, on a real snapd.

mod drop;
mod lxd;
mod packages;
mod probe;
mod snap;
mod state;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A PATH on which snapctl, lxc and curl are stand-ins.
pub fn with_stand_ins() -> String {
    format!("{REPOSITORY}/integration/tests/confinement/stand-ins:/usr/bin:/bin")
}
