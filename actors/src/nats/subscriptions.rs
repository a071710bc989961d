//! Subscriptions that outlast a client of the broker, and a time in which the broker refused them.

use std::cell::RefCell;
use std::task::{Poll, ready};
use std::time::Duration;

use async_nats::{Client, Message, Subscriber};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::Instant;

/// A refused subscription is asked for again after half as long as it has been refused, within these bounds.
const RETRY_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

struct Entry {
    subject: String,
    renewals: mpsc::Sender<Subscriber>,
    /// When the broker began to refuse it, and when it last did.
    refused: Option<(Instant, Instant)>,
    retry_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Subscriptions(RefCell<Vec<Entry>>);

impl Subscriptions {
    /// The stream never ends. Dropping it ends the subscription.
    pub async fn add(&self, client: &Client, subject: String) -> impl Stream<Item = Message> + Unpin + use<> {
        // This fails only with a client that has given up, and the next one is given every subscription.
        let mut current = client.subscribe(subject.clone()).await.ok();
        let (renewals, mut renewed) = mpsc::channel(2);
        let mut entries = self.0.borrow_mut();
        entries.retain(|entry| !entry.renewals.is_closed());
        entries.push(Entry { subject, renewals, refused: None, retry_at: None });
        stream::poll_fn(move |context| {
            while let Poll::Ready(Some(subscriber)) = renewed.poll_recv(context) {
                current = Some(subscriber);
            }
            let Some(subscriber) = &mut current else { return Poll::Pending };
            let message = ready!(subscriber.poll_next_unpin(context));
            if message.is_none() {
                current = None;
                return Poll::Pending;
            }
            Poll::Ready(message)
        })
    }

    /// The broker drops a subscription that it refuses, and names it only in the text of its error.
    pub fn note_server_error(&self, text: &str) {
        let now = Instant::now();
        for entry in self.0.borrow_mut().iter_mut() {
            if text.contains(&format!("Subscription to \"{}\"", entry.subject)) {
                let since =
                    entry.refused.filter(|(_, last)| now - *last < 2 * RETRY_WAITS.1).map_or(now, |(since, _)| since);
                entry.refused = Some((since, now));
                entry.retry_at = Some(now + ((now - since) / 2).clamp(RETRY_WAITS.0, RETRY_WAITS.1));
            }
        }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.0.borrow().iter().filter_map(|entry| entry.retry_at).min()
    }

    /// Subscribes again to the refused subjects whose time has come, or for a new client to all.
    pub async fn renew(&self, client: &Client, is_new_client: bool) {
        let (now, mut due) = (Instant::now(), Vec::new());
        for entry in self.0.borrow_mut().iter_mut() {
            if entry.retry_at.take_if(|time| *time <= now).is_some() || is_new_client {
                due.push((entry.subject.clone(), entry.renewals.clone()));
            }
        }
        for (subject, renewals) in due.into_iter().filter(|(_, renewals)| !renewals.is_closed()) {
            if let Ok(subscriber) = client.subscribe(subject).await {
                // This fails only if the stream was dropped meanwhile.
                let _ = renewals.send(subscriber).await;
            }
        }
    }
}
