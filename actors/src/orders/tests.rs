use std::rc::Rc;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};

use super::book::{Entry, Kind, OrderBook};
use super::*;
use crate::token::{Token, TokenKeeper};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn silence(id: &str, now: Timestamp, minutes: i64) -> Order {
    let silence = Silence { nodes: vec!["web-*".into()], check: None, target: None, reason: "a reboot".into() };
    Order::new(id.into(), Directive::Silence(silence), now, SignedDuration::from_mins(minutes))
}

fn unsigned(order: &Order) -> SignedOrder {
    SignedOrder::new(serde_json::to_string(order).unwrap(), &[])
}

/// Returns whether the book has learnt anything.
fn take_in(book: &mut OrderBook, orders: &[SignedOrder], now: Timestamp) -> bool {
    orders.iter().filter(|order| book.insert(Entry::read((*order).clone()).unwrap(), now)).count() > 0
}

/// Runs an exchange to its end over a perfect link, and returns how many messages it took.
fn exchange(mut ends: [(&mut OrderBook, Timestamp); 2]) -> usize {
    let mut message = OrdersMessage::opening(ends[0].0, ends[0].1);
    for count in 1..1000 {
        assert!(serde_json::to_vec(&message).unwrap().len() < 62 << 10);
        let (book, now) = &mut ends[count % 2];
        let has_learnt = take_in(book, &message.orders, *now);
        match message.reply(book, has_learnt, *now) {
            Some(reply) => message = reply,
            None => return count,
        }
    }
    panic!("the exchange does not end");
}

#[test]
fn orders_converge_whatever_the_order_loss_or_replay_of_messages() {
    for seed in 0..200 {
        fastrand::seed(seed);
        let mut books = vec![OrderBook::default(); 4];
        let (mut issued, mut sent) = (Vec::<Order>::new(), Vec::<(usize, usize, OrdersMessage)>::new());
        for step in 0..120 {
            let [one, other] = [0, 1].map(|_| fastrand::usize(..books.len()));
            let now = NOW + SignedDuration::from_mins(step);
            let held: Vec<Order> = books[one].unexpired(now).map(|entry| entry.order.clone()).collect();
            let node_id = format!("node{}", fastrand::u8(..3));
            let order = match fastrand::u8(..12) {
                0 => Some(silence(&format!("s{step}"), now, fastrand::i64(1..240))),
                1 => Some(Order::retiring(Retirement { node: node_id.clone(), node_id, replaced_by: None }, now)),
                2 => fastrand::choice(held).map(|order| order.tombstone()),
                _ => None,
            };
            if let Some(order) = order {
                take_in(&mut books[one], &[unsigned(&order)], now);
                sent.extend(OrdersMessage::carrying(vec![unsigned(&order)]).into_iter().map(|push| (one, other, push)));
                issued.push(order);
            } else if sent.is_empty() || fastrand::u8(..5) == 0 {
                sent.push((one, other, OrdersMessage::opening(&books[one], now)));
            } else {
                // Any message that was ever sent may arrive now, however often it has before. Some never do.
                let (from, to, message) = sent[fastrand::usize(..sent.len())].clone();
                let has_learnt = take_in(&mut books[to], &message.orders, now);
                sent.extend(message.reply(&books[to], has_learnt, now).map(|reply| (to, from, reply)));
            }
        }
        let end = NOW + SignedDuration::from_mins(120);
        let [first, rest @ ..] = &mut books[..] else { unreachable!() };
        for _ in 0..2 {
            rest.iter_mut().for_each(|other| _ = exchange([(other, end), (first, end)]));
        }
        let is_overruled = |order: &Order| {
            let mut namesakes = issued.iter().filter(|other| other.id == order.id);
            namesakes.any(|other| (other.expires_at, other.cancelled) > (order.expires_at, order.cancelled))
        };
        let mut expected: Vec<&Order> =
            issued.iter().filter(|order| order.expires_at > end && !is_overruled(order)).collect();
        expected.sort_by_key(|order| (Kind::of(order), &order.id));
        expected.dedup();
        for book in &mut books {
            sent.iter().for_each(|(.., replayed)| _ = take_in(book, &replayed.orders, end));
            assert_eq!(Vec::from_iter(book.unexpired(end).map(|entry| &entry.order)), expected, "seed {seed}");
        }
        assert!(books.iter().all(|book| book.digest(end) == books[0].digest(end)), "seed {seed}");
    }
}

#[test]
fn books_that_overflow_keep_the_same_orders_and_pass_on_kinds_that_they_do_not_know() {
    fastrand::seed(0);
    let orders: Vec<Order> = (0..700).map(|number| silence(&format!("s{number}"), NOW, fastrand::i64(1..50))).collect();
    let mut all: Vec<SignedOrder> = orders
        .iter()
        .cloned()
        .chain(orders[..100].iter().map(Order::tombstone))
        .map(|order| unsigned(&order))
        .collect();
    let newer =
        r#"{"id":"s0","issued_at":"1970-01-01T00:00:00Z","expires_at":"1971-01-01T00:00:00Z","kind":"new","x":1}"#;
    all.push(SignedOrder::new(newer.into(), &[]));
    let [mut whole, mut one, mut other] = [(); 3].map(|()| OrderBook::default());
    take_in(&mut whole, &all, NOW);
    fastrand::shuffle(&mut all);
    take_in(&mut one, &all[..400], NOW);
    take_in(&mut other, &all[400..], NOW);
    for _ in 0..5 {
        exchange([(&mut one, NOW), (&mut other, NOW)]);
    }
    assert!(one == whole && other == whole);
    assert_eq!(whole.of_kind(Kind::Silence).count(), 512);
    assert_eq!(Vec::from_iter(other.of_kind(Kind::Unknown).map(|entry| entry.signed.order.as_str())), [newer]);
}

#[test]
fn one_exchange_fills_an_empty_book_and_one_with_a_wrong_clock_ends() {
    let mut full = OrderBook::default();
    take_in(&mut full, &Vec::from_iter((0..500).map(|id| unsigned(&silence(&id.to_string(), NOW, 30)))), NOW);
    let [mut asking, mut asked, mut ahead] = [(); 3].map(|()| OrderBook::default());
    exchange([(&mut asking, NOW), (&mut full, NOW)]);
    exchange([(&mut full, NOW), (&mut asked, NOW)]);
    assert!(asking == full && asked == full);
    assert_eq!(exchange([(&mut asking, NOW), (&mut full, NOW)]), 1);
    assert_eq!(exchange([(&mut ahead, NOW + SignedDuration::from_hours(1)), (&mut full, NOW)]), 3);
}

#[derive(Default)]
struct Disk {
    saved: Mutex<Vec<SignedOrder>>,
    is_full: bool,
}

impl OrderStore for Disk {
    fn save(&self, orders: &[SignedOrder]) -> std::io::Result<()> {
        if self.is_full {
            return Err(std::io::ErrorKind::StorageFull.into());
        }
        *self.saved.lock().unwrap() = orders.to_vec();
        Ok(())
    }
}

fn ids(orders: &StandingOrders) -> Vec<String> {
    orders.in_force(|order| Some(order.id.clone()))
}

#[test]
fn an_order_needs_a_known_key_and_a_disk_at_its_issuer_and_outlives_a_change_of_token() {
    actix::System::new().block_on(async {
        let [old, new] = ["old", "new"].map(|text| Token::parse(text).unwrap());
        let [old, both, new] = [(&old, None), (&new, Some(&old)), (&new, None)]
            .map(|(current, previous)| TokenKeeper::supervised(current, previous));
        let start = |tokens: &_, disk: &Arc<Disk>| -> Rc<StandingOrders> {
            StandingOrders::start(Clone::clone(tokens), disk.clone(), disk.saved.lock().unwrap().clone())
        };
        let (disk, order) = (Arc::<Disk>::default(), |id| vec![silence(id, Timestamp::now(), 60)]);
        let under_old = start(&old, &disk).issue(order("a")).await.unwrap().remove(0);
        let stale_disk = Arc::new(Disk { saved: disk.saved.lock().unwrap().clone().into(), is_full: false });

        let changing = start(&both, &disk);
        assert_eq!(ids(&changing), ["a"]);
        let under_both = changing.issue(order("b")).await.unwrap().remove(0);
        let changed = start(&new, &disk);
        changed.check_stored().await.unwrap();
        assert_eq!(ids(&changed), ["a", "b"]);

        let stale = start(&new, &stale_disk);
        let mut altered = under_both.clone();
        altered.orders[0].order = altered.orders[0].order.replace("web", "db");
        for message in [under_old, altered] {
            stale.receive(message).await.unwrap();
        }
        assert!(ids(&stale).is_empty());

        let full = start(&old, &Arc::new(Disk { is_full: true, ..Disk::default() }));
        assert!(matches!(full.issue(order("c")).await, Err(OrderError::NotStored(_))));
        full.receive(under_both).await.unwrap();
        assert_eq!(ids(&full), ["b"]);

        let many = (0..254).map(|id| silence(&id.to_string(), Timestamp::now(), 60)).collect();
        changed.issue(many).await.unwrap();
        assert!(changed.issue(order("d")).await.unwrap_err().to_string().contains("256 silences"));
        changed.issue(changed.in_force(|order| (order.id == "a").then(|| order.tombstone()))).await.unwrap();
        assert_eq!(ids(&changed).len(), 255);
    });
}
