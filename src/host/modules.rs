//! Loaded kernel modules, from /proc/modules.

use super::{Host, ReadError};

pub struct Module {
    pub name: String,
    pub size_bytes: Option<u64>,
    /// Unknown on a kernel that cannot unload modules, and while one is being unloaded.
    pub use_count: Option<u32>,
    pub used_by: Vec<String>,
    pub state: String,
    pub taints: Vec<String>,
}

pub fn list(host: &Host) -> Vec<Module> {
    const PATH: &str = "proc/modules";
    let text = host.known("kernel modules", host.text(PATH)).unwrap_or_default();
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines.filter_map(|line| host.known("some modules", parse(line).ok_or_else(|| ReadError::malformed(PATH)))).collect()
}

/// The load address is left out: it would defeat the kernel's address randomisation.
fn parse(line: &str) -> Option<Module> {
    let [name, size, use_count, users, state, rest @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_module = |user: &&str| !matches!(*user, "" | "-") && !user.starts_with('[');
    let taints = rest.iter().find(|word| word.starts_with('(')).unwrap_or(&"");
    Some(Module {
        name: (*name).to_owned(),
        size_bytes: size.parse().ok(),
        use_count: use_count.parse().ok(),
        used_by: users.split(',').filter(is_module).map(str::to_owned).collect(),
        state: state.to_lowercase(),
        taints: taints.chars().filter(char::is_ascii_uppercase).map(String::from).collect(),
    })
}
