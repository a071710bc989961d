use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::*;
use crate::supervisor::testing::{EVERY_PLACE, allow_run_inside, boom, crash, restarts_of, until};

allow_run_inside!(Recorder);

const ALL_TIME: Span = Span { since: 0, until: i64::MAX };

/// A host with one package, whose version the test sets.
#[derive(Default)]
struct FakeHost {
    version: Cell<u32>,
    /// The version at the last survey, which `resume` replaces as the real source does.
    last_seen: RefCell<Option<String>>,
    surveys: Cell<u32>,
    panics_in_next_sample: Cell<bool>,
}

impl Source for FakeHost {
    fn resume(&self, stored: StoredState) {
        self.last_seen.replace(stored.inventories.get("packages").map(|packages| packages["nginx"].clone()));
    }

    fn sample(self: Rc<Self>) -> LocalBoxFuture<'static, Option<(Moment, Values)>> {
        Box::pin(async move {
            if self.panics_in_next_sample.take() {
                boom();
            }
            Some((Moment::now(), Values::default()))
        })
    }

    fn survey(self: Rc<Self>, _: bool) -> LocalBoxFuture<'static, Option<Survey>> {
        let version = self.version.get().to_string();
        let before = self.last_seen.replace(Some(version.clone())).filter(|before| *before != version);
        let change = |before| Change { before: Some(before), after: Some(version.clone()), ..Change::default() };
        let changes = Vec::from_iter(before.map(change));
        let inventories = [("packages".to_owned(), Arc::new([("nginx".to_owned(), version)].into()))].into();
        self.surveys.set(self.surveys.get() + 1);
        Box::pin(std::future::ready(Some(Survey { changes, inventories, ..Survey::default() })))
    }
}

impl FakeHost {
    async fn wait_for_surveys(&self) {
        let before = self.surveys.get();
        until(async || self.surveys.get() >= before + 2).await;
    }
}

fn open(path: Option<&std::path::Path>, backlog: Option<&Backlog>) -> Reader<'static> {
    Reader::open(path, backlog, &|step| {
        step();
        true
    })
    .unwrap()
}

/// Without a store, nothing is ever written, so a restart must resume from the backlog.
#[test]
fn after_a_panic_the_recorder_goes_on_sampling_and_records_each_change_once() {
    for has_store in [true, false] {
        actix::System::new().block_on(async {
            let directory = tempfile::tempdir().unwrap();
            let path = has_store.then(|| directory.path().join("history.db"));
            let (host, backlog) = (Rc::new(FakeHost::default()), Arc::new(Backlog::default()));
            let store = path.clone().map(|path| Store::new(path, 64 << 20));
            let recorder = Recorder::supervised(host.clone(), Duration::from_millis(20), store, backlog.clone());
            host.wait_for_surveys().await;

            host.panics_in_next_sample.set(true);
            until(async || restarts_of("Recorder") == 1).await;
            for position in EVERY_PLACE {
                // One change is seen before the panic, and the next is made while the recorder may be down.
                host.version.set(host.version.get() + 1);
                host.wait_for_surveys().await;
                crash(&recorder, position).await;
                host.version.set(host.version.get() + 1);
                host.wait_for_surveys().await;
            }
            let restarted_at = Moment::now().wall();
            until(async || backlog.batch().samples.back().is_some_and(|last| last.span.since > restarted_at)).await;
            recorder.ask(Flush).await.unwrap();

            let reader = open(path.as_deref(), Some(&*backlog).filter(|_| !has_store));
            assert!(reader.last_span().unwrap().unwrap().since > restarted_at);
            let changes = reader.changes(ALL_TIME, &[""]).unwrap();
            let versions: Vec<String> = changes.into_iter().filter_map(|change| change.after).collect();
            assert_eq!(versions, ["1", "2", "3", "4", "5", "6", "7", "8"], "has_store: {has_store}");
        });
    }
}
