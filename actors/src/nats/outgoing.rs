//! Sends one question to many nodes, and receives their replies.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::client::SealedClient;
use super::collector::{Action, ReplyCollector, inline_bytes, not_connected};
use super::message::{Destination, Step};
use crate::fleet::{LinkError, Question};

/// A broadcast reaches every node of the fleet, so a question larger than this is sent to each chosen node separately.
const MAX_BROADCAST_BYTES: usize = 16 << 10;
/// A call does not wait out an outage that has lasted this long. Moving to another server of a cluster takes less.
const LONG_OUTAGE: Duration = Duration::from_secs(3);
/// Silent nodes are first asked again after a tenth of the call's time, but within these bounds.
const FIRST_SILENCE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));

#[derive(Clone)]
pub(super) enum Arrival {
    Step(Step, Bytes),
    HandshakeDone,
    Absent,
}

/// The calls that are waiting for replies.
#[derive(Default)]
pub(super) struct OutgoingCalls {
    last_id: Cell<u64>,
    inboxes: RefCell<HashMap<u64, Inbox>>,
}

struct Inbox {
    nodes: HashMap<String, usize>,
    arrivals: mpsc::Sender<(usize, Arrival)>,
}

pub(super) fn broker_is_down() -> LinkError {
    LinkError::Unreachable("unknown: the broker is out, which says nothing of this node".into())
}

impl OutgoingCalls {
    /// Passes an arrival to the call with this `id`, or to every call if there is no `id`. If a call's inbox is full,
    /// the arrival is dropped, and the call asks again.
    pub fn receive(&self, id: Option<u64>, from: &str, arrival: Arrival) {
        for (_, inbox) in self.inboxes.borrow().iter().filter(|(own, _)| id.is_none_or(|id| id == **own)) {
            inbox.nodes.get(from).map(|node| inbox.arrivals.try_send((*node, arrival.clone())));
        }
    }

    pub async fn ask(&self, client: &Rc<SealedClient>, question: Question<'_>) {
        let instances: Vec<String> =
            question.nodes.iter().map(|node| node.peer.instance.clone().unwrap_or_default()).collect();
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let (arrivals, inbox) = mpsc::channel(2 * instances.len() + 16);
        let nodes = instances.iter().cloned().zip(0..).collect();
        self.inboxes.borrow_mut().insert(id, Inbox { nodes, arrivals });

        let collector = ReplyCollector::new(instances.len());
        let mut call = Call { outgoing: self, client, id, question, instances, collector, has_ended: false };
        // A timeout needs no handling here, because `end` reports every node that has not answered.
        let _ = timeout_at(call.question.deadline, call.gather(inbox)).await;
        call.end();
    }
}

struct Call<'a> {
    outgoing: &'a OutgoingCalls,
    client: &'a Rc<SealedClient>,
    id: u64,
    question: Question<'a>,
    instances: Vec<String>,
    collector: ReplyCollector,
    has_ended: bool,
}

impl Call<'_> {
    async fn gather(&mut self, mut inbox: mpsc::Receiver<(usize, Arrival)>) {
        let time = self.question.deadline.saturating_duration_since(Instant::now());
        let longest_silence = (time / 10).max(2 * FIRST_SILENCE.1);
        let mut silence = (time / 10).clamp(FIRST_SILENCE.0, FIRST_SILENCE.1);
        if self.is_long_outage() {
            return;
        }
        let for_all = (self.instances.len() > 1).then(self.question.body_for_all);
        match for_all.filter(|body| body.len() <= MAX_BROADCAST_BYTES.min(self.client.max_body_bytes())) {
            Some(body) => self.send_question(&Destination::All, body).await,
            None => self.collector.next_round(),
        }
        // A round of retries is due by this time at the latest, so that a steady trickle of replies cannot delay it for
        // ever.
        let mut round_due = Instant::now() + time / 3;
        loop {
            self.perform_actions().await;
            if self.collector.is_done() {
                return;
            }
            match timeout_at(round_due.min(Instant::now() + silence), inbox.recv()).await {
                Ok(Some((node, Arrival::Step(step, body)))) => self.collector.receive(node, step, body),
                Ok(Some((node, Arrival::HandshakeDone))) => self.collector.note_handshake_done(node),
                Ok(Some((node, Arrival::Absent))) => {
                    let is_broker_stable = self.client.health.borrow().recent_disruption().is_none();
                    self.collector.note_absence(node, is_broker_stable, Instant::now());
                }
                Ok(None) => return,
                Err(_) if self.is_long_outage() => return,
                Err(_) => {
                    self.client.probe().await;
                    self.collector.next_round();
                    (silence, round_due) = ((2 * silence).min(longest_silence), Instant::now() + time / 3);
                }
            }
        }
    }

    fn is_long_outage(&self) -> bool {
        self.client.health.borrow().outage().is_some_and(|(age, _)| age >= LONG_OUTAGE)
    }

    async fn perform_actions(&mut self) {
        while let Some(action) = self.collector.actions.pop_front() {
            let to = |node: usize| Destination::Instance(self.instances[node].clone());
            match action {
                Action::Deliver(node, reply) => (self.question.on_reply)(node, reply),
                Action::Pull { node, offset } => {
                    self.client.send_step(&to(node), self.id, Step::Pull { offset }, Bytes::new()).await;
                }
                Action::Ask(node) => match (self.question.body_for)(node) {
                    body if body.len() <= self.client.max_body_bytes() => self.send_question(&to(node), body).await,
                    _ => self.collector.fail(
                        node,
                        LinkError::Unreachable("not asked: the question is over the broker's max_payload".into()),
                    ),
                },
            }
        }
    }

    async fn send_question(&self, to: &Destination, body: Vec<u8>) {
        let keep_seconds = self.question.deadline.saturating_duration_since(Instant::now()).as_secs_f64();
        let step = Step::Ask { inline_bytes: inline_bytes(self.instances.len()), keep_seconds };
        self.client.send_step(to, self.id, step, body.into()).await;
    }

    fn end(&mut self) {
        self.has_ended = true;
        for action in std::mem::take(&mut self.collector.actions) {
            if let Action::Deliver(node, reply) = action {
                (self.question.on_reply)(node, reply);
            }
        }
        let (is_broker_down, was_disrupted) = {
            let health = self.client.health.borrow();
            (health.outage().is_some(), health.recent_disruption().is_some())
        };
        for node in self.collector.pending() {
            let why = match self.collector.absent_since(node) {
                _ if is_broker_down => broker_is_down(),
                _ if was_disrupted => LinkError::Unreachable("no answer; it may not be back on the broker yet".into()),
                Some(_) => not_connected(),
                None => LinkError::TimedOut,
            };
            (self.question.on_reply)(node, Err(why));
        }
    }
}

impl Drop for Call<'_> {
    /// Cancels the work on the other nodes if the caller gave up early. At the deadline, they stop by themselves.
    fn drop(&mut self) {
        self.outgoing.inboxes.borrow_mut().remove(&self.id);
        if !self.has_ended {
            let (client, id) = (self.client.clone(), self.id);
            let working: Vec<Destination> =
                self.collector.pending().map(|node| Destination::Instance(self.instances[node].clone())).collect();
            actix::spawn(async move {
                for to in working {
                    client.send_step(&to, id, Step::Cancel {}, Bytes::new()).await;
                }
            });
        }
    }
}
