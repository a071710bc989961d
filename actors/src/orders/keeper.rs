//! This node's book of orders, with the keys that check what enters it and the store that keeps it.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::book::{Entry, Kind, MAX_ORDER_BYTES, OrderBook};
use super::exchange::MAX_ORDERS_IN_A_MESSAGE;
use super::{Order, OrderKey, OrdersMessage, SignedOrder};
use crate::supervisor::{ActorError, ActorRef, run_blocking};
use crate::token::{GetOrderKeys, TokenKeeper};

const DISK_TIMEOUT: Duration = Duration::from_secs(5);
const SAVE_RETRY: Duration = Duration::from_secs(10);
/// This is half of what a book holds, so that none is lost when the two sides of a partition meet again.
const MAX_SILENCES_ISSUED: usize = Kind::Silence.limit() / 2;
/// An order must leave room for the field that makes it a tombstone.
const MAX_ISSUED_BYTES: usize = MAX_ORDER_BYTES - 24;

/// Where a node stores its orders. Saving may block.
pub trait OrderStore: Send + Sync {
    fn save(&self, orders: &[SignedOrder]) -> io::Result<()>;
}

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    /// The request cannot be met as it is.
    #[error("{0}")]
    Refused(String),
    #[error("this node cannot store the order, so it was not given: {0}; give it through another node")]
    NotStored(String),
    #[error(transparent)]
    Actor(#[from] ActorError),
}

type RetirementObserver = Box<dyn Fn(&Order)>;

/// The default is for a process that is no node. It holds no orders, and takes none.
#[derive(Default)]
pub struct StandingOrders {
    book: RefCell<OrderBook>,
    tokens: Option<ActorRef<TokenKeeper>>,
    /// These are set once the stored orders have been checked against them.
    keys: RefCell<Rc<tokio::sync::OnceCell<Vec<OrderKey>>>>,
    store: Option<Arc<dyn OrderStore>>,
    /// Whoever changes the book holds this, from reading it until the new one is stored.
    turn: Mutex<()>,
    /// The thread that writes holds this, so that a disk which hangs takes only one thread.
    disk: Arc<Mutex<()>>,
    is_unsaved: Cell<bool>,
    on_change: OnceCell<Box<dyn Fn()>>,
    on_retirement: OnceCell<RetirementObserver>,
}

impl StandingOrders {
    /// The stored orders hold from the start. Deriving the keys takes a moment, and a node that comes back from a
    /// planned reboot must not raise an alarm in it. Must be called within an actix system.
    pub fn start(tokens: ActorRef<TokenKeeper>, store: Arc<dyn OrderStore>, stored: Vec<SignedOrder>) -> Rc<Self> {
        let (mut book, now, has_stored) = (OrderBook::default(), Timestamp::now(), !stored.is_empty());
        for entry in stored.into_iter().filter_map(Entry::read) {
            book.insert(entry, now);
        }
        let orders = Rc::new(Self { book: book.into(), tokens: Some(tokens), store: Some(store), ..Self::default() });
        if has_stored {
            let orders = orders.clone();
            // After a failure, the next use of the orders tries again.
            actix::spawn(async move { orders.check_stored().await });
        }
        orders
    }

    /// The orders that have neither expired nor been cancelled, of which `pick` makes something.
    pub fn in_force<T>(&self, pick: impl Fn(&Order) -> Option<T>) -> Vec<T> {
        let book = self.book.borrow();
        let orders = book.unexpired(Timestamp::now()).map(|entry| &entry.order);
        orders.filter(|order| !order.cancelled).filter_map(pick).collect()
    }

    /// Returns once every stored order has been signed again, or dropped for being under a retired key.
    pub async fn check_stored(self: &Rc<Self>) -> Result<(), OrderError> {
        self.keys().await.map(drop)
    }

    /// Does for the orders what a start does, after the TokenKeeper was given other tokens.
    pub async fn change_keys(self: &Rc<Self>) -> Result<(), OrderError> {
        self.keys.take();
        self.check_stored().await
    }

    /// Writes the orders again, after their file was lost.
    pub async fn store_again(self: &Rc<Self>) {
        let _turn = self.turn.lock().await;
        let book = self.book.borrow().clone();
        if book != OrderBook::default() {
            self.save_or_retry(&book).await;
        }
    }

    /// Signs and stores the orders, which then hold on this node. Returns the messages that tell the others of them.
    pub async fn issue(self: &Rc<Self>, orders: Vec<Order>) -> Result<Vec<OrdersMessage>, OrderError> {
        let adds_a_silence = orders.iter().any(|order| order.silence().is_some() && !order.cancelled);
        let signed = self.sign(orders).await?;
        let _turn = self.turn.lock().await;
        let (book, added) = self.book_with(signed);
        if adds_a_silence && book.of_kind(Kind::Silence).count() > MAX_SILENCES_ISSUED {
            return Err(OrderError::Refused(format!(
                "the fleet has {MAX_SILENCES_ISSUED} silences, counting those that were lifted before their end; \
                 cover many nodes with one selector, and for a shorter time"
            )));
        }
        if added.is_empty() {
            return Err(OrderError::Refused("a later order overrules it; check this node's clock".into()));
        }
        self.save(&book).await.map_err(|error| OrderError::NotStored(error.to_string()))?;
        self.replace_book(book);
        Ok(OrdersMessage::carrying(added))
    }

    /// Takes in another node's message, and returns the reply to it.
    pub async fn receive(self: &Rc<Self>, message: OrdersMessage) -> Result<Option<OrdersMessage>, OrderError> {
        Ok(self.receive_news(message).await?.0)
    }

    /// Like [`Self::receive`], and also returns messages that carry the orders which were new to this node.
    pub(crate) async fn receive_news(
        self: &Rc<Self>,
        message: OrdersMessage,
    ) -> Result<(Option<OrdersMessage>, Vec<OrdersMessage>), OrderError> {
        let (keys, now) = (self.keys().await?, Timestamp::now());
        let entries = message.orders.iter().take(MAX_ORDERS_IN_A_MESSAGE).cloned().filter_map(Entry::read);
        let news = entries.filter(|entry| self.book.borrow().is_news(entry, now));
        let learnt = self.adopt(news.filter_map(|entry| entry.signed.signed_again(&keys)).collect()).await;
        let reply = message.reply(&self.book.borrow(), !learnt.is_empty(), now);
        Ok((reply, OrdersMessage::carrying(learnt)))
    }

    /// Gives orders that follow from what this node has seen. The others see the same, or get them with a heartbeat.
    pub(crate) async fn conclude(self: Rc<Self>, orders: Vec<Order>) {
        match self.sign(orders).await {
            Ok(signed) => drop(self.adopt(signed).await),
            Err(error) => tracing::debug!(%error, "cannot sign a standing order"),
        }
    }

    pub(crate) fn digest(&self) -> String {
        self.book.borrow().digest(Timestamp::now())
    }

    pub(crate) fn opening(&self) -> OrdersMessage {
        OrdersMessage::opening(&self.book.borrow(), Timestamp::now())
    }

    pub(crate) fn on_change(&self, observer: impl Fn() + 'static) {
        self.on_change.get_or_init(|| Box::new(observer));
    }

    /// The observer is given each retirement that takes a node out of this node's roster, or that this node caused by
    /// taking another's name.
    pub fn on_retirement(&self, observer: impl Fn(&Order) + 'static) {
        self.on_retirement.get_or_init(|| Box::new(observer));
    }

    pub(crate) fn report_retirement(&self, order: &Order) {
        self.on_retirement.get().inspect(|observer| observer(order));
    }

    async fn keys(self: &Rc<Self>) -> Result<Vec<OrderKey>, OrderError> {
        let derive = async || {
            let no_node = || OrderError::Refused("only `fleetmind serve` keeps standing orders".into());
            let keys = self.tokens.as_ref().ok_or_else(no_node)?.ask(GetOrderKeys).await?;
            self.sign_stored_again(keys.clone()).await;
            Ok::<_, OrderError>(keys)
        };
        let keys = self.keys.borrow().clone();
        Ok(keys.get_or_try_init(derive).await?.clone())
    }

    async fn sign_stored_again(self: &Rc<Self>, keys: Vec<OrderKey>) {
        let (_turn, now) = (self.turn.lock().await, Timestamp::now());
        let stored = self.book.borrow().clone();
        let (book, refused) = run_blocking(move || {
            let (mut book, mut refused) = (OrderBook::default(), 0);
            for entry in stored.unexpired(now) {
                match entry.signed.signed_again(&keys).and_then(Entry::read) {
                    Some(entry) => _ = book.insert(entry, now),
                    None => refused += 1,
                }
            }
            (book, refused)
        })
        .await;
        if refused > 0 {
            tracing::warn!(refused, "dropped stored standing orders that no token of this node has signed");
        }
        if book != *self.book.borrow() {
            self.save_or_retry(&book).await;
            self.replace_book(book);
        }
    }

    async fn sign(self: &Rc<Self>, orders: Vec<Order>) -> Result<Vec<SignedOrder>, OrderError> {
        let keys = self.keys().await?;
        let too_large = || OrderError::Refused(format!("an order may be at most {MAX_ISSUED_BYTES} bytes of JSON"));
        let sign = move |order: &Order| {
            let limit = if order.cancelled { MAX_ORDER_BYTES } else { MAX_ISSUED_BYTES };
            let text = serde_json::to_string(order).ok().filter(|text| text.len() <= limit)?;
            Some(SignedOrder::new(text, &keys))
        };
        run_blocking(move || orders.iter().map(sign).collect::<Option<_>>()).await.ok_or_else(too_large)
    }

    /// Returns the book as it would be with these orders, and those of them that are new to it.
    fn book_with(&self, mut orders: Vec<SignedOrder>) -> (OrderBook, Vec<SignedOrder>) {
        let (mut book, now) = (self.book.borrow().clone(), Timestamp::now());
        book.drop_expired(now);
        orders.retain(|order| Entry::read(order.clone()).is_some_and(|entry| book.insert(entry, now)));
        (book, orders)
    }

    /// Stores and obeys orders that other nodes hold too, and returns those that were new. They hold even if the write
    /// fails, since a full disk is just what an operator would silence, and a restart would fetch them again.
    async fn adopt(self: &Rc<Self>, orders: Vec<SignedOrder>) -> Vec<SignedOrder> {
        if orders.is_empty() {
            return orders;
        }
        let _turn = self.turn.lock().await;
        let (book, added) = self.book_with(orders);
        if !added.is_empty() {
            self.save_or_retry(&book).await;
            self.replace_book(book);
        }
        added
    }

    fn replace_book(&self, book: OrderBook) {
        self.book.replace(book);
        self.on_change.get().inspect(|observer| observer());
    }

    async fn save_or_retry(self: &Rc<Self>, book: &OrderBook) {
        if let Err(error) = self.save(book).await
            && !self.is_unsaved.replace(true)
        {
            tracing::warn!(%error, "cannot store the standing orders; they hold all the same, and this node will try again");
            actix::spawn(self.clone().retry_saving());
        }
    }

    async fn retry_saving(self: Rc<Self>) {
        while self.is_unsaved.get() {
            sleep(SAVE_RETRY).await;
            let _turn = self.turn.lock().await;
            let book = self.book.borrow().clone();
            self.is_unsaved.set(self.save(&book).await.is_err());
        }
    }

    async fn save(&self, book: &OrderBook) -> io::Result<()> {
        let stuck = || io::Error::new(io::ErrorKind::TimedOut, "the state directory does not answer");
        let Some(store) = self.store.clone() else { return Ok(()) };
        let disk = timeout(DISK_TIMEOUT, self.disk.clone().lock_owned()).await.map_err(|_| stuck())?;
        let orders: Vec<SignedOrder> = book.unexpired(Timestamp::now()).map(|entry| entry.signed.clone()).collect();
        let write = tokio::task::spawn_blocking(move || {
            let _disk = disk;
            store.save(&orders)
        });
        timeout(DISK_TIMEOUT, write).await.map_err(|_| stuck())??
    }
}
