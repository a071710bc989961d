//! Renames this node when the host's name changes, unless `--node-name` gave it a name.

use std::fs::File;
use std::future::pending;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use fleetmind_actors::fleet::{Registry, parse_node_name};
use tokio::net::unix::pipe::Receiver;

use crate::host::system;
use crate::workers::Workers;

/// The kernel wakes whoever waits on this file when a hostname is set. Opening it cannot block.
const HOSTNAME: &str = "/proc/sys/kernel/hostname";

/// Never returns. Under a host root the name may come from a file that wakes no one, so it is read at each `period`.
pub async fn follow_hostname(registry: Registry, workers: Rc<Workers>, period: Duration, has_host_root: bool) {
    // The file is not a pipe, but that is harmless since it is never read. tokio's pipe `Receiver` is used only as a
    // safe way to wait on a descriptor.
    let notifier = File::open(HOSTNAME).and_then(Receiver::from_file_unchecked).ok();
    loop {
        let read = workers.run("hostname", workers.timeout(), system::hostname).await.ok().and_then(Result::ok);
        let mut must_poll = has_host_root || notifier.is_none() || read.is_none();
        if let Some(name) = read.and_then(|name| parse_node_name(&name).ok())
            && let Err(error) = registry.rename(name).await
        {
            tracing::warn!(%error, "cannot update this node's name; will try again");
            must_poll = true;
        }
        tokio::select! {
            () = hostname_changed(notifier.as_ref()) => {}
            () = tokio::time::sleep(period), if must_poll => {}
        }
    }
}

async fn hostname_changed(notifier: Option<&Receiver>) {
    let Some(notifier) = notifier else { return pending().await };
    match notifier.readable().await {
        // The file is always readable. Reporting `WouldBlock` makes tokio wait for the kernel's next notification.
        Ok(()) => {
            let _ = notifier.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
        Err(_) => pending().await,
    }
}
