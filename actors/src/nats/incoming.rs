//! Answers other nodes' questions. A reply is kept until its question's deadline, so that a repeated question does not
//! run the tool again.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::client::SealedClient;
use super::message::{Destination, Step};
use crate::fleet::{MAX_REPLY_BYTES, Responder};

const MAX_CALLS: usize = 256;
const MAX_KEPT_BYTES: usize = 2 * MAX_REPLY_BYTES;
const MAX_PIECE_BYTES: usize = 256 << 10;
/// A repeated question gets only an offer of a reply larger than this, because the first copy may still be on its way
/// over a slow link.
const MAX_REPEATED_BYTES: usize = 2 << 10;
const LONGEST_KEPT: Duration = Duration::from_secs(300);

/// The asker's instance id, and the id that it gave the call.
type Key = (String, u64);

struct Entry {
    key: Key,
    /// The reply's length and its bytes. The bytes are left out if the reply is over the limit that an asker accepts.
    reply: Option<(usize, Bytes)>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct IncomingCalls {
    pub responder: OnceCell<Responder>,
    /// The entries are in order of arrival.
    entries: RefCell<VecDeque<Entry>>,
}

impl IncomingCalls {
    pub fn receive(self: &Rc<Self>, client: &Rc<SealedClient>, key: Key, step: Step, body: Bytes) {
        let kept = self.entries.borrow().iter().find(|entry| entry.key == key).map(|entry| entry.reply.clone());
        let (step, body) = match (step, kept) {
            (Step::Ask { inline_bytes, keep_seconds }, None) => {
                let keep = Duration::try_from_secs_f64(keep_seconds).unwrap_or_default().min(LONGEST_KEPT);
                return self.begin(client, key, body, inline_bytes, Instant::now() + keep);
            }
            (Step::Ask { inline_bytes, .. }, Some(Some(reply))) => {
                first_reply(client, reply, inline_bytes.min(MAX_REPEATED_BYTES))
            }
            (Step::Pull { offset }, Some(Some((total_bytes, bytes)))) if offset < bytes.len() => {
                let end = bytes.len().min(offset + MAX_PIECE_BYTES.min(client.max_body_bytes()));
                (Step::Reply { total_bytes, offset }, bytes.slice(offset..end))
            }
            (Step::Pull { .. }, _) => (Step::Gone {}, Bytes::new()),
            (Step::Cancel {}, _) => return self.forget(&key),
            _ => return,
        };
        let client = client.clone();
        actix::spawn(async move { client.send_step(&Destination::Instance(key.0), key.1, step, body).await });
    }

    fn begin(
        self: &Rc<Self>,
        client: &Rc<SealedClient>,
        key: Key,
        question: Bytes,
        inline_bytes: usize,
        deadline: Instant,
    ) {
        // If every slot holds a running call, the question is dropped, and the asker will repeat it.
        let has_room = self.entries.borrow().len() < MAX_CALLS || self.forget_oldest_reply();
        let Some(responder) = self.responder.get().filter(|_| has_room) else { return };
        let (this, client, own, work) =
            (self.clone(), client.clone(), key.clone(), responder(key.0.clone(), question.into()));
        let task = actix::spawn(async move {
            // The entry must be removed even after a panic, or it would take up one of the slots for good.
            if let Ok(Ok(Some(bytes))) = timeout_at(deadline, AssertUnwindSafe(work).catch_unwind()).await {
                let reply = (bytes.len(), if bytes.len() <= MAX_REPLY_BYTES { bytes.into() } else { Bytes::new() });
                let (step, body) = first_reply(&client, reply.clone(), inline_bytes);
                this.keep(&own, reply);
                client.send_step(&Destination::Instance(own.0.clone()), own.1, step, body).await;
                sleep_until(deadline).await;
            }
            this.forget(&own);
        });
        self.entries.borrow_mut().push_back(Entry { key, reply: None, _task: AbortOnDropHandle::new(task) });
    }

    fn keep(&self, key: &Key, reply: (usize, Bytes)) {
        let kept_bytes =
            || self.entries.borrow().iter().flat_map(|entry| &entry.reply).map(|(_, bytes)| bytes.len()).sum::<usize>();
        while kept_bytes() + reply.1.len() > MAX_KEPT_BYTES && self.forget_oldest_reply() {}
        if let Some(entry) = self.entries.borrow_mut().iter_mut().find(|entry| entry.key == *key) {
            entry.reply = Some(reply);
        }
    }

    fn forget_oldest_reply(&self) -> bool {
        let mut entries = self.entries.borrow_mut();
        entries.iter().position(|entry| entry.reply.is_some()).and_then(|at| entries.remove(at)).is_some()
    }

    fn forget(&self, key: &Key) {
        self.entries.borrow_mut().retain(|entry| entry.key != *key);
    }
}

/// Returns the whole reply if it is small enough, and otherwise an offer of it.
fn first_reply(client: &SealedClient, (total_bytes, bytes): (usize, Bytes), inline_bytes: usize) -> (Step, Bytes) {
    let fits = total_bytes <= inline_bytes.min(client.max_body_bytes());
    (Step::Reply { total_bytes, offset: 0 }, if fits { bytes } else { Bytes::new() })
}
