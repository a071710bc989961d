//! One sentence on why a unit is in its state.

use super::status::UnitProperties;

pub(super) fn state(unit: &UnitProperties) -> String {
    let mut parts = vec![match unit.sub_state == unit.active_state {
        true => unit.active_state.clone(),
        false => format!("{} ({})", unit.active_state, unit.sub_state),
    }];
    parts.extend(unit.load_error.clone());
    parts.extend(failure(unit));
    if let Some(condition) = &unit.failed_condition {
        parts.push(format!("not started because {condition} does not hold"));
    }
    if let Some(units) = &unit.failed_dependencies {
        parts.push(format!("it requires {}, which failed or cannot be loaded", units.join(", ")));
    }
    if let Some(units) = &unit.waiting_for {
        parts.push(format!("its start is queued behind {}", units.join(", ")));
    }
    if let Some(count @ 1..) = unit.restarts {
        parts.push(format!("automatic restarts: {count}"));
    }
    for (what, used, limit) in
        [("memory", unit.memory_bytes, unit.memory_max_bytes), ("task", unit.tasks, unit.tasks_max)]
    {
        let percent = used.zip(limit).and_then(|(used, limit)| (u128::from(used) * 100).checked_div(limit.into()));
        if let Some(percent @ 90..) = percent {
            parts.push(format!("at {percent}% of its {what} limit"));
        }
    }
    if parts.len() == 1 && unit.active_state == "inactive" && unit.unit_file_state.as_deref() == Some("disabled") {
        parts.push("it is disabled, so nothing starts it at boot".to_owned());
    }
    if unit.needs_reload.is_some() {
        parts.push("its files have changed since systemd read them".to_owned());
    }
    parts.join("; ")
}

fn failure(unit: &UnitProperties) -> Option<String> {
    let program = unit.failed_command.as_deref().and_then(|line| line.split(' ').next()).unwrap_or("its process");
    let ending = match (unit.exit_status, &unit.signal) {
        (Some(status @ 1..), _) => Some(format!("{program} exited with status {status}{}", status_meaning(status))),
        (_, Some(signal)) => Some(format!("{program} was killed by {signal}")),
        _ => None,
    };
    let cause = match unit.result.as_deref()? {
        "success" => return None,
        "exit-code" | "signal" if ending.is_some() => return ending,
        "core-dump" => "it dumped core",
        "timeout" => "it timed out",
        "watchdog" => "it missed its watchdog",
        "oom-kill" => "it ran out of memory",
        "start-limit-hit" => "it was started too often, and systemd gave up",
        "resources" => "systemd could not set it up",
        "protocol" => "it did not signal its start as its Type= requires",
        "exec-condition" => "its ExecCondition= said not to start",
        other => other,
    };
    Some(ending.map_or(cause.to_owned(), |ending| format!("{cause}: {ending}")))
}

/// Statuses that systemd itself exits with, before the program has run.
fn status_meaning(status: i32) -> &'static str {
    match status {
        200 => " (its working directory cannot be entered)",
        203 => " (the program is missing or cannot be executed)",
        209 => " (its standard output cannot be opened)",
        216 => " (its group does not exist)",
        217 => " (its user does not exist)",
        226 => " (its namespaces cannot be set up, often for a missing path)",
        _ => "",
    }
}

pub(super) fn signal_name(number: i32) -> String {
    let name = match number {
        libc::SIGHUP => "HUP",
        libc::SIGINT => "INT",
        libc::SIGQUIT => "QUIT",
        libc::SIGILL => "ILL",
        libc::SIGTRAP => "TRAP",
        libc::SIGABRT => "ABRT",
        libc::SIGBUS => "BUS",
        libc::SIGFPE => "FPE",
        libc::SIGKILL => "KILL",
        libc::SIGUSR1 => "USR1",
        libc::SIGSEGV => "SEGV",
        libc::SIGUSR2 => "USR2",
        libc::SIGPIPE => "PIPE",
        libc::SIGALRM => "ALRM",
        libc::SIGTERM => "TERM",
        libc::SIGXCPU => "XCPU",
        libc::SIGXFSZ => "XFSZ",
        libc::SIGSYS => "SYS",
        _ => return format!("signal {number}"),
    };
    format!("SIG{name}")
}
