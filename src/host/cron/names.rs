//! The file names that cron and run-parts pass over. Each function returns why, if the name is one of them.

const RPM_LEFTOVERS: [&str; 3] = [".rpmsave", ".rpmorig", ".rpmnew"];

/// The rule of Debian's cron for /etc/cron.d, and of Debian's run-parts.
pub(super) fn by_debian(name: &str) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let what = if name.contains('.') { "a dot" } else { "a character other than A-Z, a-z, 0-9, _ and -" };
    (!name.chars().all(is_allowed)).then(|| format!("the file's name has {what}"))
}

/// The rule of `cron -l` and `run-parts --lsbsysinit`, which take names such as `example.com-backup`.
pub(super) fn by_lsb(name: &str) -> Option<String> {
    let is_made_of = |part: &str, others: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
    };
    let is_hierarchical = name
        .rsplit_once('-')
        .is_some_and(|(start, last)| is_made_of(last, "") && start.split('-').all(|part| is_made_of(part, "_.")));
    let is_valid = match is_hierarchical {
        true => !["dpkg-old", "dpkg-dist"].iter().any(|ending| name.ends_with(ending)),
        false => is_made_of(name, "-") && !name.starts_with('-'),
    };
    (!is_valid || name.starts_with('.'))
        .then(|| "the file's name is not in the form that the LSB prescribes".to_owned())
}

fn by_affixes(name: &str, starts: &[&str], endings: &[&str]) -> Option<String> {
    let start = starts.iter().find(|start| name.starts_with(**start)).map(|start| format!("starts with {start}"));
    let ending = endings.iter().chain(&RPM_LEFTOVERS).find(|ending| name.ends_with(**ending));
    start.or(ending.map(|ending| format!("ends in {ending}"))).map(|how| format!("the file's name {how}"))
}

pub(super) fn by_cronie(name: &str) -> Option<String> {
    by_affixes(name, &[".", "#"], &["~"])
}

pub(super) fn by_red_hat_run_parts(name: &str) -> Option<String> {
    by_affixes(name, &["."], &["~", ",", ",v", ".swp", ".cfsaved"])
}
