//! /proc/cpuinfo, which each architecture lays out in its own way.

use std::collections::BTreeSet;

use super::{Cpu, arm};

struct Lines<'t>(Vec<(&'t str, &'t str)>);

impl<'t> Lines<'t> {
    fn all(&self, key: &'t str) -> impl Iterator<Item = &'t str> {
        self.0.iter().filter(move |(name, value)| *name == key && !value.is_empty()).map(|(_, value)| *value)
    }

    /// The values of the first of these keys that occurs.
    fn first_of(&self, keys: &[&'t str]) -> Vec<&'t str> {
        keys.iter().map(|key| self.all(key).collect::<Vec<_>>()).find(|all| !all.is_empty()).unwrap_or_default()
    }
}

pub(super) fn parse(text: &str) -> Cpu {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    let lines = Lines(pairs.map(|(key, value)| (key.trim(), value.trim())).collect());
    // Old 32-bit ARM has a `Processor` line that is a name. s390 has `processor 0:` lines.
    let is_processor = |(key, value): &&(&str, &str)| match key.strip_prefix("processor") {
        Some("") => value.parse::<u32>().is_ok(),
        Some(number) => number.trim().parse::<u32>().is_ok(),
        None => false,
    };
    let packages: Vec<&str> = lines.all("physical id").collect();
    let cores: BTreeSet<_> = packages.iter().zip(lines.all("core id")).collect();
    let arm_cores: Vec<_> = lines.all("CPU implementer").zip(lines.all("CPU part")).collect();

    // These are the keys of x86 and ARM, LoongArch, old ARM, MIPS, RISC-V, and POWER and SPARC. POWER's `model` is not
    // used, since it names the machine.
    let named = lines.first_of(&["model name", "Model Name", "Processor", "cpu model", "uarch", "cpu"]);
    let model = joined(named.iter().map(|name| name.trim_end_matches(", altivec supported")))
        .or_else(|| joined(arm_cores.iter().filter_map(|(implementer, part)| arm::core(implementer, part))));
    let vendor = joined(lines.all("vendor_id"))
        .or_else(|| joined(lines.all("CPU implementer").filter_map(arm::implementer)))
        .or_else(|| model.as_ref().filter(|model| model.to_uppercase().starts_with("POWER")).map(|_| "IBM".to_owned()));
    let flags = lines.first_of(&["flags", "Features", "features", "ASEs implemented"]);
    let flags = (flags.first().map(|flags| flags.split_whitespace().map(str::to_owned).collect()))
        .or_else(|| Some(lines.all("isa").next()?.split(['_', ' ']).map(str::to_owned).collect()));
    let counted = |count: usize| Some(count).filter(|count| *count > 0);
    Cpu {
        model,
        vendor,
        implementer: joined(lines.all("CPU implementer")),
        part: joined(lines.all("CPU part")),
        logical_cores: counted(lines.0.iter().filter(is_processor).count())
            .or_else(|| lines.first_of(&["# processors", "ncpus active"]).first()?.parse().ok()),
        physical_cores: counted(cores.len()),
        sockets: counted(packages.iter().collect::<BTreeSet<_>>().len()),
        flags,
        ..Cpu::default()
    }
}

/// The distinct values, in the order they come.
fn joined<'t>(values: impl Iterator<Item = &'t str>) -> Option<String> {
    let mut seen = BTreeSet::new();
    Some(values.filter(|value| seen.insert(*value)).collect::<Vec<_>>().join(" + ")).filter(|text| !text.is_empty())
}
