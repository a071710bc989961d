//! Stores the node again after its state directory was deleted, or was too full to be written.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use fleetmind_actors::token::Token;

use super::reload::Running;
use crate::config::settings::{Settings, variable};
use crate::fleet::Slot;
use crate::platform::token;
use crate::server::http::SelfSigned;

/// The state is looked at once in this many heartbeats.
const HEARTBEATS: u32 = 3;

/// Never returns.
pub async fn keep_restoring(settings: Settings, slot: Arc<Slot>, running: Rc<Running>) {
    let (settings, mut last_failure) = (Arc::new(settings), None);
    loop {
        tokio::time::sleep(HEARTBEATS * settings.fleet.heartbeat).await;
        let (token, certificate) =
            (running.tokens.borrow().current.clone(), running.policy.borrow().self_signed.clone());
        let (own_settings, own_slot) = (settings.clone(), slot.clone());
        let outcome = tokio::task::spawn_blocking(move || restore(&own_settings, &own_slot, &token, certificate)).await;
        let path = slot.directory().display();
        match outcome.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(false) => last_failure = None,
            Ok(true) => {
                running.dispatcher.toolbox().fleet().orders.store_again().await;
                tracing::info!(%path, "this node's state was missing, and is stored again");
                last_failure = None;
            }
            Err(error) if last_failure == Some(error.kind()) => {}
            Err(error) => {
                let fix = match error.kind() {
                    io::ErrorKind::PermissionDenied => {
                        "make `nodes` in the state directory, owned by the daemon's account"
                    }
                    _ => "free some space there, or put that right",
                };
                tracing::warn!(%path, %error, fix, "cannot store this node's state; will keep trying");
                last_failure = Some(error.kind());
            }
        }
    }
}

/// Returns whether anything was missing.
fn restore(settings: &Settings, slot: &Slot, token: &Token, certificate: Option<SelfSigned>) -> io::Result<bool> {
    if !slot.restore()? {
        return Ok(false);
    }
    if let Some(certificate) = certificate {
        certificate.store(slot.directory())?;
    }
    // A token file that was deleted by itself stays deleted, since that is how a new token is asked for.
    if let Some(file) = token::path(settings).ok().filter(|file| variable(token::VARIABLE).is_none() && !file.exists())
        && let Err(error) = token::store(&file, token)
    {
        let file = file.display();
        tracing::warn!(%file, %error, "cannot store the token again, so the next start will make a new one");
    }
    Ok(true)
}
