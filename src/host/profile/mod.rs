//! Turns the helper's samples, which are addresses, into shares by library, function and stack.

mod elf;
mod symbols;

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

#[cfg(any(test, fuzzing))]
pub use elf::parse_for_fuzzing;
use schemars::JsonSchema;
use serde::Serialize;
use symbols::{Frame, Symbols};

use super::{Host, rounded};
use crate::answer::{Fix, Gap};
use crate::helper::Samples;

const LIBRARIES_SHOWN: usize = 6;
const FUNCTIONS_SHOWN: usize = 12;
const STACKS_SHOWN: usize = 4;
const FRAMES_SHOWN: usize = 10;
/// A library without symbols is named once it has this share of the samples.
const NOTABLE_PERCENT: f64 = 10.0;
/// With fewer samples than this, one sample moves a share by over 5 points.
const TELLING_SAMPLES: u64 = 20;

#[derive(Serialize, JsonSchema)]
pub struct Profile {
    /// How many times it was found on a CPU. The shares below are of these.
    samples: u64,
    libraries: Vec<LibraryShare>,
    /// Where it was running, the commonest first.
    functions: Vec<FunctionShare>,
    /// The commonest. Code that was built without frame pointers hides its callers.
    stacks: Vec<StackShare>,
}

#[derive(Serialize, JsonSchema)]
struct LibraryShare {
    library: String,
    percent: f64,
}

#[derive(Serialize, JsonSchema)]
struct FunctionShare {
    /// It is absent for all the code of a library that no symbol covers.
    function: Option<String>,
    library: String,
    percent: f64,
    /// With what it calls.
    total_percent: f64,
}

#[derive(Serialize, JsonSchema)]
struct StackShare {
    /// The innermost first.
    frames: Vec<String>,
    percent: f64,
}

/// The keys with the highest counts, each with its share of `total`.
pub fn commonest<K: Ord + Hash>(counts: impl IntoIterator<Item = (K, u64)>, total: u64, most: usize) -> Vec<(K, f64)> {
    let mut sums: HashMap<K, u64> = HashMap::new();
    counts.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    sums.into_iter().take(most).map(|(key, count)| (key, share(count, total))).collect()
}

fn share(count: u64, total: u64) -> f64 {
    rounded(count as f64 * 100.0 / total as f64, 1)
}

pub fn fold(host: &Host, samples: &Samples) -> Profile {
    if samples.lost > 0 {
        let gap = Gap::truncated(
            format!("up to {} samples", samples.lost),
            "they came faster than they were read",
            Fix::NONE,
        );
        host.note(gap.in_general("some samples"));
    }
    let symbols = Symbols::of(host, samples);
    let stacks: Vec<(Vec<&Frame>, u64)> =
        samples.stacks.iter().map(|(stack, count)| (symbols.frames(stack), u64::from(*count))).collect();
    let total: u64 = stacks.iter().map(|(_, count)| count).sum();
    if total < TELLING_SAMPLES {
        let fix = "see where it waits in states; if it works in bursts, ask again or for more seconds";
        host.note(Gap::truncated("shares that can be relied on", "it was hardly on a CPU", fix));
    }
    let innermost = || stacks.iter().filter_map(|(frames, count)| Some((*frames.first()?, *count)));
    let functions = commonest(innermost(), total, FUNCTIONS_SHOWN);
    for (frame, _) in
        functions.iter().filter(|(frame, percent)| frame.function.is_none() && *percent >= NOTABLE_PERCENT)
    {
        host.note(frame.why_nameless());
    }
    let function = |(frame, percent): (&Frame, f64)| {
        let with_callees = stacks.iter().filter(|(frames, _)| frames.contains(&frame)).map(|(_, count)| count).sum();
        FunctionShare {
            function: frame.function.clone(),
            library: frame.library.clone(),
            percent,
            total_percent: share(with_callees, total),
        }
    };
    let libraries = commonest(innermost().map(|(frame, count)| (&frame.library, count)), total, LIBRARIES_SHOWN);
    let shortened = stacks.iter().map(|(frames, count)| (shown_frames(frames), *count));
    Profile {
        samples: total,
        libraries: libraries
            .into_iter()
            .map(|(library, percent)| LibraryShare { library: library.clone(), percent })
            .collect(),
        functions: functions.into_iter().map(function).collect(),
        stacks: Vec::from_iter(
            commonest(shortened, total, STACKS_SHOWN)
                .into_iter()
                .map(|(frames, percent)| StackShare { frames, percent }),
        ),
    }
}

/// Each function is named once, so that recursion leaves room for its callers. Of a long way through the kernel, the
/// innermost few are kept, so that the program's own part is shown too.
fn shown_frames(frames: &[&Frame]) -> Vec<String> {
    let in_kernel = frames.iter().take_while(|frame| frame.is_in_kernel()).count();
    let kept = frames.iter().take(in_kernel.min(FRAMES_SHOWN / 2)).chain(&frames[in_kernel..]);
    let mut seen = HashSet::new();
    let name = |frame: &&Frame| frame.function.clone().unwrap_or_else(|| format!("? in {}", frame.library));
    kept.filter(|frame| seen.insert(**frame)).take(FRAMES_SHOWN).map(name).collect()
}
