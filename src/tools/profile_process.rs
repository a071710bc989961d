use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::kit::{self, About, Context, Merging, OtherSources, RecordTool};
use crate::answer::{Failure, Gap, ToolError};
use crate::helper::{self, LONGEST_PROFILE, MOST_PIDS, Samples};
use crate::host::process::{self, Chosen, Process, Thread};
use crate::host::profile::{self, Profile, commonest};
use crate::host::{Host, rounded};
use crate::platform::sources;

const DEFAULT_SECONDS: f64 = 3.0;
/// How often the threads' states are looked at.
const LOOKS: u32 = 10;
const THREADS_SHOWN: usize = 8;
const STATES_SHOWN: usize = 8;

pub struct ProfileProcess;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    pid: Option<u32>,
    unit: Option<String>,
    /// Default 3
    #[schemars(range(min = 0.1, max = LONGEST_PROFILE.as_secs()))]
    seconds: Option<f64>,
}

pub struct Request {
    chosen: Chosen,
    duration: Duration,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { pid, unit, seconds }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        let duration = Duration::from_secs_f64(seconds.unwrap_or(DEFAULT_SECONDS));
        Ok(Self { chosen: Chosen::parse(pid, unit.as_deref())?, duration })
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Output {
    pids: Option<Vec<u32>>,
    seconds: Option<f64>,
    /// Of all their threads that lasted. 100 is one core.
    cpu_percent: Option<f64>,
    thread_count: Option<usize>,
    /// The busiest.
    threads: Option<Vec<ThreadShare>>,
    /// Where the threads were, on a CPU or not, at ten moments.
    states: Option<Vec<StateShare>>,
    #[serde(flatten)]
    profile: Option<Profile>,
}

#[derive(Serialize, JsonSchema)]
struct ThreadShare {
    pid: u32,
    tid: u32,
    name: String,
    cpu_percent: Option<f64>,
    /// The time that it was ready to run, and had no CPU.
    run_delay_percent: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct StateShare {
    /// R runs or is ready to, S sleeps, D waits uninterruptibly.
    state: String,
    waiting_in: Option<String>,
    percent: f64,
}

impl RecordTool for ProfileProcess {
    const ABOUT: &'static About = &About {
        name: "profile_process",
        title: "Profile",
        description: "Where a pid or unit, or else the busiest process, spends its time: by thread, state, library, \
            function and stack.",
        source: &sources::PROCESSES,
        example: r#"{"pid": 1, "seconds": 0.5}"#,
    };
    const OTHER_SOURCES: OtherSources =
        &[(&sources::WAITS, &["states"]), (&sources::PROFILES, &["samples", "libraries", "functions", "stacks"])];
    type Request = Request;
    type Output = Output;

    fn merging(_: &Request) -> Merging {
        Merging::Whole { bulky: &["threads", "states", "libraries", "stacks"] }
    }

    async fn run(context: &Context<'_>, Request { chosen, duration: wanted }: Request) -> Result<Output, Failure> {
        // The rest of the time is for finding the processes, and for reading their symbols.
        let duration = wanted.min(context.timeout.mul_f64(0.7));
        if duration < wanted {
            context.note([Gap::truncated(
                "some of the seconds",
                "the call's deadline comes first",
                "raise call_timeout_seconds",
            )]);
        }
        let pids = Arc::new(context.read(move |host| choose(host, &chosen)).await??);
        if pids.is_empty() {
            return Ok(Output::default());
        }
        let request = helper::Request::Samples { pids: pids.to_vec(), duration };
        let samples = context.workers.helper().ask(&request, duration + context.timeout / 10);
        let (reply, watched) = tokio::join!(samples, watch_threads(context, &pids, duration));
        let fold = move |host: &Host| {
            let samples =
                reply.parse::<Samples>().inspect_err(|why| host.note(why.gap("the libraries, functions and stacks")));
            Some(profile::fold(host, &samples.ok()?))
        };
        Ok(Output { profile: context.read(fold).await?, pids: Some(pids.to_vec()), ..watched? })
    }
}

fn choose(host: &Host, chosen: &Chosen) -> Result<Vec<u32>, ToolError> {
    let pid = |process: &Process| process.stat().pid;
    if matches!(chosen, Chosen::All) {
        let (all, own) = (process::list(host, true), process::own_pid(host));
        let others =
            all.iter().filter(|each| Some(pid(each)) != own).filter_map(|each| Some((each.cpu_percent()?, pid(each))));
        return Ok(Vec::from_iter(others.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, pid)| pid)));
    }
    let mut processes = chosen.processes(host)?;
    if processes.len() > MOST_PIDS {
        let why = format!("{MOST_PIDS} are profiled: those that are running, and then those that have run most");
        host.note(Gap::truncated("some of the unit's processes", why, "name one with pid"));
    }
    processes.sort_by(|a, b| {
        (b.stat().state == 'R').cmp(&(a.stat().state == 'R')).then(b.cpu_seconds().total_cmp(&a.cpu_seconds()))
    });
    Ok(processes.iter().take(MOST_PIDS).map(pid).collect())
}

/// This takes no privilege, so it gives something without the helper too.
async fn watch_threads(context: &Context<'_>, pids: &Arc<Vec<u32>>, duration: Duration) -> Result<Output, Failure> {
    let look = async || {
        let pids = pids.clone();
        let read = move |host: &Host| {
            let alive = pids.iter().flat_map(|pid| Chosen::Pid(*pid).processes(host).unwrap_or_default());
            let threads = process::threads_of(host, &Vec::from_iter(alive));
            let states = Vec::from_iter(threads.iter().map(|thread| ((thread.stat.state, thread.waiting_in(host)), 1)));
            ((threads, states), host.gaps())
        };
        context.workers.run(ProfileProcess::ABOUT.name, context.timeout, read).await
    };
    let started = Instant::now();
    let ((first, mut states), gaps): ((Vec<Thread>, _), _) = look().await?;
    context.note(gaps);
    let mut last = Vec::new();
    for number in 1..LOOKS {
        sleep_until(started + duration * number / (LOOKS - 1)).await;
        let ((threads, more), _) = look().await?;
        states.extend(more);
        if threads.is_empty() {
            context.note([Gap::truncated(
                "the rest of the time",
                "the processes have ended",
                crate::answer::Fix::NONE,
            )]);
            break;
        }
        last = threads;
        if started.elapsed() >= duration {
            break;
        }
    }
    let mut used = process::with_use(&first, last);
    used.sort_by(|(_, a), (_, b)| b.cpu_percent.unwrap_or(0.0).total_cmp(&a.cpu_percent.unwrap_or(0.0)));
    let thread = |(thread, used): &(Thread, process::ThreadUse)| ThreadShare {
        pid: thread.pid,
        tid: thread.stat.pid,
        name: thread.stat.name.to_string(),
        cpu_percent: used.cpu_percent,
        run_delay_percent: used.run_delay_percent,
    };
    let state =
        |((state, waiting_in), percent): ((char, _), f64)| StateShare { state: state.into(), waiting_in, percent };
    let total = states.len() as u64;
    Ok(Output {
        seconds: Some(rounded(duration.as_secs_f64(), 1)),
        cpu_percent: used
            .iter()
            .filter_map(|(_, used)| used.cpu_percent)
            .reduce(|a, b| a + b)
            .map(|sum| rounded(sum, 1)),
        thread_count: Some(used.len()),
        threads: Some(used.iter().take(THREADS_SHOWN).map(thread).collect()),
        states: Some(commonest(states, total, STATES_SHOWN).into_iter().map(state).collect()),
        ..Output::default()
    })
}
