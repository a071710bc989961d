//! Secrets inside addresses.

use std::ops::Range;

use super::names::is_name_byte;
use super::{Secrets, prose, values};

/// Whoever knows what follows one of these can post there.
const SECRET_PATHS: [&str; 13] = [
    "hooks.slack.com/services/",
    "hooks.slack.com/workflows/",
    "hooks.slack.com/triggers/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
    "webhook.office.com/webhookb2/",
    "outlook.office.com/webhook/",
    "hooks.zapier.com/hooks/catch/",
    "/open-apis/bot/v2/hook/",
    "events.pagerduty.com/integration/",
    "maker.ifttt.com/use/",
    "/with/key/",
    "hc-ping.com/",
];

pub(super) fn find(text: &str, secrets: &mut Secrets) {
    if !text.contains('@') && !text.contains("://") && !text.contains("hook") {
        return;
    }
    let mut start = 0;
    // In compact JSON a value ends with no space after it.
    for word in text.split_inclusive(char::is_whitespace).flat_map(|word| word.split_inclusive("\",")) {
        let mut add = |offset: usize, found: Range<usize>| secrets.push(offset + found.start..offset + found.end);
        if let Some(from) = secret_path(word) {
            add(start, from..word.trim_end_matches(|c: char| !c.is_alphanumeric()).len());
        }
        let mut offset = start;
        let mut before = None;
        for part in word.split("://") {
            let found = match before {
                Some(scheme) => url_password(scheme, part),
                None => bare_password(part),
            };
            if let Some(found) = found {
                add(offset, found);
            }
            offset += part.len() + "://".len();
            before = Some(part);
        }
        start += word.len();
    }
}

fn secret_path(word: &str) -> Option<usize> {
    let (directory, last) = word.rsplit_once('/')?;
    // A stream's key, and the hooks of chat servers that a site runs itself, are the last part of the path.
    let is_stream = (word.contains("rtmp://") || word.contains("rtmps://")) && directory.matches('/').count() > 2;
    let is_hook = word.contains("://") && (directory.ends_with("/hooks") || directory.ends_with("/webhook"));
    let is_last = (is_stream || is_hook) && last.len() >= 16 && values::looks_like_password(last.trim_end());
    let known = SECRET_PATHS.iter().find_map(|path| Some(word.find(path)? + path.len()));
    known.or(is_last.then_some(directory.len() + 1))
}

fn url_password(scheme: &str, rest: &str) -> Option<Range<usize>> {
    // A password may hold any character, so the last `@` ends it, unless a host and a path plainly follow the first.
    let (first, after_first) = rest.split_once('@')?;
    let is_host = |host: &str| host.contains('.') && host.bytes().all(|byte| is_name_byte(byte) || byte == b':');
    let ends_at_first = after_first.split_once('/').is_some_and(|(host, _)| is_host(host));
    let user_info = if ends_at_first { first } else { &rest[..rest.rfind('@')?] };
    let is_web = scheme.trim_end_matches('s').ends_with("http");
    let has_port = |after: &str| after.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    match user_info.split_once(':') {
        // The `@` is in the path or the query.
        Some((user, after)) if user.contains(['/', '?']) || (has_port(after) && (is_web || after.contains('='))) => {
            None
        }
        Some((_, password)) if password.starts_with('$') && values::is_reference(password) => None,
        // GitHub takes the token as the user, with this in the password's place.
        Some((_, "x-oauth-basic" | "")) if user_info.len() >= 20 => Some(0..user_info.len()),
        Some((user, _)) => Some(user.len() + 1..user_info.len()),
        // A user name with no password is a token: always to NATS, and elsewhere if it is long and no name.
        None => {
            let is_name = user_info.split(['-', '_', '.']).all(|part| prose::is_word(part) && part.len() < 16);
            let is_long = user_info.len() >= 20 && !user_info.contains(['/', '?']) && !is_name;
            (is_long || scheme.ends_with("nats") || scheme.ends_with("tls")).then_some(0..user_info.len())
        }
    }
}

/// Finds the password in an address with no scheme: Go's `user:password@tcp(host)`, Oracle's `user/password@host:port`,
/// and `user:password@host`.
fn bare_password(word: &str) -> Option<Range<usize>> {
    let (user_info, place) = word.rsplit_once('@')?;
    // An image's `name:tag@sha256:...` is no login.
    if place.starts_with("sha256:") || place.starts_with("sha512:") {
        return None;
    }
    let has_port =
        place.split_once(':').is_some_and(|(_, port)| port.starts_with(|c: char| c.is_ascii_digit() || c == ':'));
    let oracle_separator = || {
        let at = user_info.find('/')?;
        let user = user_info[..at].rsplit(['=', '"', '\'']).next()?;
        let is_user = !user.is_empty() && user.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let has_service =
            place.starts_with("//") || (has_port && place.matches(':').count() == 1) || place.starts_with("(DESC");
        (is_user && has_service).then_some(at)
    };
    let separator = match (user_info.find("jdbc:oracle:"), user_info.split_once(':')) {
        (Some(at), _) => at + user_info[at..].find('/')?,
        (_, None) => oracle_separator()?,
        (_, Some((user, _))) if has_port || place.starts_with("tcp(") || place.starts_with("unix(") => user.len(),
        // `from:me@example.org` is far more common, so the password must look like one.
        (_, Some((user, password))) => {
            let is_login = user.ends_with(|c: char| c.is_alphanumeric()) && !password.contains(':');
            let has_capital = password.contains(|c: char| c.is_uppercase());
            (is_login && has_capital && values::looks_like_password(password)).then_some(user.len())?
        }
    };
    Some(separator + 1..user_info.len())
}
