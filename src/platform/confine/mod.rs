//! What a server gives up before it serves: root, every capability but those that read, and most system calls.
//!
//! The kernel keeps all of these for each thread, so [`enter`] must run while there is only one.

mod account;
mod filter;
mod state;
mod status;

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{geteuid, getuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub use account::Account;
use filter::Role;
pub(crate) use state::{CERTIFICATE_FILE, hand_over, make_state_dir};
pub(crate) use status::Status;

use crate::platform::snap::Snap;

/// Switches to the account and confines the process. There is no way back, for this process or any that it starts.
pub fn enter(account: &Account) -> Result<()> {
    enter_with(account, capabilities_for_reading())
}

pub(crate) fn enter_powerless(id: u32) -> Result<()> {
    enter_with(&Account::numbered(id), CapabilitySet::empty())
}

fn enter_with(account: &Account, capabilities: CapabilitySet) -> Result<()> {
    // rustix reads the auxiliary vector at its first use, and panics if by then it may not.
    std::hint::black_box(rustix::param::page_size());
    if !account.uid.is_root() {
        if geteuid().is_root() || getuid().is_root() {
            switch_to(account).with_context(|| {
                format!("cannot give up root for {account} (name another with --user, or keep root with --user root)")
            })?;
        }
        keep_only(capabilities).context("cannot give up capabilities")?;
    }
    thread::set_no_new_privs(true).context("cannot set no-new-privs")?;
    filter::install(Role::Server).context("cannot install the system-call filter")
}

/// The helper stays root, whose devices it must open. With no-new-privs, not even a program that it starts gets a
/// capability back.
pub(crate) fn enter_as_helper(capabilities: CapabilitySet) -> Result<()> {
    std::hint::black_box(rustix::param::page_size());
    thread::clear_ambient_capability_set()?;
    keep_in_this_thread(capabilities).context("cannot give up capabilities")?;
    thread::set_no_new_privs(true).context("cannot set no-new-privs")?;
    filter::install(Role::Helper).context("cannot install the system-call filter")
}

pub(crate) fn keep_in_this_thread(wanted: CapabilitySet) -> io::Result<()> {
    let kept = wanted & thread::capabilities(None)?.permitted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}

fn capabilities_for_reading() -> CapabilitySet {
    match Snap::current() {
        // snapd's profile refuses SYS_PTRACE.
        Some(snap) if is_read_search_allowed(&snap.common).unwrap_or(false) => {
            CapabilitySet::SYSLOG | CapabilitySet::DAC_READ_SEARCH
        }
        // Before 2.71 it refuses DAC_READ_SEARCH too. Its path rules keep DAC_OVERRIDE from writing.
        Some(_) => CapabilitySet::SYSLOG | CapabilitySet::DAC_OVERRIDE,
        None => CapabilitySet::SYSLOG | CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE,
    }
}

/// Whether CAP_DAC_READ_SEARCH alone opens a file that its mode closes to everyone. A process can hold a capability that
/// its AppArmor profile does not let it use, and only trying tells.
fn is_read_search_allowed(directory: &Path) -> io::Result<bool> {
    let closed = tempfile::Builder::new().permissions(Permissions::from_mode(0o000)).tempfile_in(directory)?;
    let held = thread::capabilities(None)?;
    let effective = held.permitted & CapabilitySet::DAC_READ_SEARCH;
    thread::set_capabilities(None, CapabilitySets { effective, ..held })?;
    let is_allowed = File::open(closed.path()).is_ok();
    thread::set_capabilities(None, held)?;
    Ok(is_allowed)
}

#[allow(unsafe_code)] // snapd's filter lets `setgroups` pass only with a null pointer, and the crates pass a slice.
fn switch_to(&Account { uid, gid, .. }: &Account) -> io::Result<()> {
    thread::set_keep_capabilities(true)?;
    // SAFETY: with a count of zero, the pointer is not read.
    nix::Error::result(unsafe { libc::setgroups(0, std::ptr::null()) })?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    Ok(thread::set_keep_capabilities(false)?)
}

fn keep_only(wanted: CapabilitySet) -> rustix::io::Result<()> {
    // A container or an ordinary user has fewer to begin with.
    let kept = wanted & thread::capabilities(None)?.permitted;
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    // Only ambient capabilities pass to journalctl, and reading files is all that it needs.
    thread::clear_ambient_capability_set()?;
    let inherited = kept - CapabilitySet::SYSLOG - CapabilitySet::SYS_PTRACE;
    inherited.iter().try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))
}
