//! Messages that blame a file, and the call that shows what is wrong with it.

use std::path::Path;

use serde_json::json;

use crate::answer::Suggestion;

/// How many lines of a config are shown on each side of the one that is blamed. A parser often notices a mistake late.
const LINES_AROUND: usize = 8;
/// By number, since not every host has the account.
const NOBODY: &str = "65534";
const CONFIG_DIRECTORIES: [&str; 2] = ["/etc/", "/usr/local/etc/"];
const SYNTAX_ERRORS: [&str; 9] =
    ["error", "emerg", "invalid", "unknown", "unexpected", "unrecognized", "bad ", "missing", "alert"];

/// `user` is the one that the program runs as, if that is known.
pub(super) fn file_blamed_in(message: &str, user: Option<&str>) -> Option<Suggestion> {
    let lowercase = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    let paths = paths_in(message);
    let first = *paths.first()?;
    // A script's errors begin with the script's own path, so the file that it failed on is the last before the reason.
    let last_before = |phrases: &[&str]| {
        let reason = phrases.iter().find_map(|phrase| message.to_ascii_lowercase().find(phrase))?;
        Some(paths_in(&message[..reason]).last().copied().unwrap_or(first))
    };
    if says(&["bad interpreter", "required file not found", "exec format error"]) || is_failed_exec(&lowercase) {
        let arguments = json!({"path": first, "fields": ["path", "type", "mode", "size_bytes", "line_ends"]});
        return Some(Suggestion::new("list_files", arguments, "a program cannot be started"));
    }
    if let Some(path) = last_before(&["permission denied", "eacces"]) {
        // A server that starts as root is refused in a worker that is not, and most such users own little.
        let (user, why) = match user.filter(|user| *user != "root") {
            Some(user) => (user, "it was refused a file"),
            None => (NOBODY, "it was refused a file; put its own user in as_user if you know it"),
        };
        return Some(Suggestion::new("list_files", json!({"path": path, "as_user": user, "depth": 0}), why));
    }
    if let Some(path) = last_before(&["no such file or directory", "enoent"]) {
        let directory = Path::new(path).parent()?;
        return Some(Suggestion::new("list_files", json!({"path": directory, "limit": 20}), "it misses a file here"));
    }
    let config = paths.iter().find(|path| CONFIG_DIRECTORIES.iter().any(|directory| path.starts_with(directory)));
    if let Some((path, line)) =
        config.filter(|_| says(&SYNTAX_ERRORS)).and_then(|path| Some((path, line_of(message, path)?)))
    {
        let arguments =
            json!({"path": path, "offset": line.saturating_sub(LINES_AROUND + 1), "lines": 2 * LINES_AROUND + 1});
        return Some(Suggestion::new("read_file", arguments, format!("it blames line {line}")));
    }
    let log = paths.iter().find(|path| path.starts_with("/var/log/"))?;
    says(&["see ", "check ", "examine ", "details"])
        .then(|| Suggestion::new("read_log", json!({"path": log, "lines": 10}), "it points to its own log"))
}

/// systemd says this of a script that exists, if its interpreter does not. A carriage return in the first line does that.
fn is_failed_exec(lowercase: &str) -> bool {
    ["failed to execute", "at step exec"].iter().any(|words| lowercase.contains(words))
        && lowercase.contains("no such file")
}

/// The absolute paths in a message. The path of a URL is none.
fn paths_in(message: &str) -> Vec<&str> {
    let ends_a_path = |character: char| character.is_whitespace() || "\"'`‘’“”()[]<>,;=".contains(character);
    let words = message.split(ends_a_path).map(|word| word.strip_prefix("unix:").unwrap_or(word));
    let paths = words.filter(|word| word.starts_with('/')).filter_map(|word| word.split(':').next());
    paths.map(|path| path.trim_end_matches('.')).filter(|path| path.len() > 1).collect()
}

/// Finds the number in `PATH:12`, or else in `line 12`.
fn line_of(message: &str, path: &str) -> Option<usize> {
    let number_after = |mark: &str| {
        let rest = message.split_once(mark)?.1;
        rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    };
    number_after(&format!("{path}:")).or_else(|| number_after("line "))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn call(message: &str) -> Option<(&'static str, Value)> {
        file_blamed_in(message, Some("app")).map(|suggestion| (suggestion.call.tool, suggestion.call.arguments.into()))
    }

    #[test]
    fn the_line_of_a_config_is_found_as_servers_print_it() {
        for message in [
            "nginx: [emerg] unknown directive \"lisen\" in /etc/a/b.conf:12",
            "AH00526: Syntax error on line 12 of /etc/a/b.conf:",
            "/etc/a/b.conf: line 12: Bad configuration option: Prot",
            "LOG:  syntax error in file \"/etc/a/b.conf\" line 12, near token \"MB\"",
            "[ALERT] config : parsing [/etc/a/b.conf:12] : unknown keyword 'bakend'",
        ] {
            assert_eq!(call(message), Some(("read_file", json!({"path": "/etc/a/b.conf", "offset": 3, "lines": 17}))));
        }
    }

    #[test]
    fn the_file_that_was_refused_is_told_from_the_script_that_says_so() {
        for message in [
            "/opt/run.sh: line 3: /srv/a/b: Permission denied",
            "open() \"/srv/a/b\" failed (13: Permission denied), request: \"GET /b HTTP/1.1\"",
            "PermissionError: [Errno 13] Permission denied: '/srv/a/b'",
            "connect() to unix:/srv/a/b failed (13: Permission denied) while connecting to upstream",
        ] {
            assert_eq!(call(message), Some(("list_files", json!({"path": "/srv/a/b", "as_user": "app", "depth": 0}))));
        }
    }

    #[test]
    fn a_path_alone_blames_nothing() {
        for message in ["loaded /etc/a/b.conf:12", "error at https://example.com/etc/a:12", "logging to /var/log/a.log"]
        {
            assert_eq!(call(message), None);
        }
    }
}
