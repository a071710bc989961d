//! Messages that blame something outside the program that logged them, and the call that finds it.

use serde_json::json;

use super::blamed_files::file_blamed_in;
use crate::answer::Suggestion;

/// If a message blames something outside its program, returns the call that investigates that.
/// `user` is the one that the program runs as, if that is known.
pub fn cause_in(logged: &str, user: Option<&str>) -> Option<Suggestion> {
    let message = logged.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let (tool, arguments, why) = if says(&["address already in use", "address in use", "eaddrinuse", "addrinuse"]) {
        let port = port_in(&message).map_or("protocol != unix".to_owned(), |port| format!("local_port = {port}"));
        let fields = ["protocol", "local_address", "local_port", "pid", "process"];
        let arguments = json!({"where": [port, "remote_port = null"], "fields": fields, "limit": 40});
        ("list_sockets", arguments, "its address is in use")
    } else if says(&["no space left on device", "enospc", "read-only file system"]) {
        ("list_mounts", json!({"limit": 10}), "it cannot write to a filesystem")
    } else if says(&["killed by the oom killer"]) {
        ("read_dmesg", json!({"match": "oom-kill|Killed process", "lines": 4}), "it ran out of memory")
    } else if says(&["network is unreachable", "no route to host", "failure in name resolution"]) {
        ("network_info", json!({}), "it cannot reach another host")
    } else if says(&["certificate has expired", "certificate expired", "certificate verify failed"]) {
        ("list_certificates", json!({"limit": 10}), "a certificate was refused")
    } else {
        return file_blamed_in(logged, user);
    };
    Some(Suggestion::new(tool, arguments, why))
}

/// Finds a port in `0.0.0.0:80`, `[::]:80`, ` :80` or `port 80`. The last one counts, since a time or a source line
/// number may come first.
fn port_in(message: &str) -> Option<u16> {
    let words: Vec<&str> =
        message.split([' ', '=', '"', '\'', '(', ')', ',']).filter(|word| !word.is_empty()).collect();
    let words = words.iter().map(|word| word.trim_end_matches([':', '.', ';']));
    let port_of_address = |word: &str| {
        let (host, port) = word.rsplit_once(':')?;
        let is_address =
            matches!(host, "" | "*" | "localhost") || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
        port.parse().ok().filter(|_| is_address)
    };
    let before = [""].into_iter().chain(words.clone());
    before
        .zip(words)
        .filter_map(|(before, word)| if before == "port" { word.parse().ok() } else { port_of_address(word) })
        .last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_found_as_servers_print_it_and_a_time_or_line_number_is_none() {
        for (message, condition) in [
            ("[emerg] bind() to 0.0.0.0:80 failed (98: Address already in use)", "local_port = 80"),
            ("12:30:45 main.go:17: listen tcp :8080: bind: address already in use", "local_port = 8080"),
            ("Error: listen EADDRINUSE: address already in use :::3000", "local_port = 3000"),
            ("(98)Address already in use: could not bind to address [::]:443", "local_port = 443"),
            ("error: Bind to port 22 on 0.0.0.0 failed: Address already in use.", "local_port = 22"),
            ("12:30:45 app.py:17 OSError: [Errno 98] Address already in use", "protocol != unix"),
        ] {
            assert_eq!(cause_in(message, None).unwrap().call.arguments["where"][0], condition, "{message}");
        }
        assert!(cause_in("listening on 0.0.0.0:80", None).is_none());
    }
}
