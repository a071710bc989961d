//! A node that goes by its host's name follows that name.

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
    // It is never read, so it need not be a pipe: this is only tokio's safe way to wait on a descriptor.
    let alarm = File::open(HOSTNAME).and_then(Receiver::from_file_unchecked).ok();
    loop {
        let read = workers.run("hostname", workers.timeout(), system::hostname).await.ok().and_then(Result::ok);
        let mut must_poll = has_host_root || alarm.is_none() || read.is_none();
        if let Some(name) = read.and_then(|name| parse_node_name(&name).ok())
            && let Err(error) = registry.rename(name).await
        {
            tracing::warn!(%error, "cannot update this node's name; will try again");
            must_poll = true;
        }
        tokio::select! {
            () = woken(alarm.as_ref()) => {}
            () = tokio::time::sleep(period), if must_poll => {}
        }
    }
}

async fn woken(alarm: Option<&Receiver>) {
    let Some(alarm) = alarm else { return pending().await };
    match alarm.readable().await {
        // The file is always readable. Saying that it is not makes the next wait last until the next waking.
        Ok(()) => _ = alarm.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into())),
        Err(_) => pending().await,
    }
}
