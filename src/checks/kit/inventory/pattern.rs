//! A host as an inventory writes it, with ranges and a port.

use std::net::Ipv6Addr;

use super::TOO_MANY_HOSTS;

/// The hosts that the pattern stands for. It is an error if there are more than `most`.
pub fn names(pattern: &str, most: usize) -> Result<Vec<String>, &'static str> {
    const NO_NAME: &str = "that is no host name";
    if pattern.len() > 300 || !pattern.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte)) {
        return Err(NO_NAME);
    }
    let names = expand(without_port(pattern), most)?;
    // YAML that is broken is tried as INI, where its `all:` and `---` would pass for hosts.
    let is_name = |name: &String| {
        name.parse::<Ipv6Addr>().is_ok() || (name.contains(char::is_alphanumeric) && !name.ends_with(':'))
    };
    if names.iter().all(is_name) { Ok(names) } else { Err(NO_NAME) }
}

/// Drops a port after the host, since that port is SSH's.
fn without_port(pattern: &str) -> &str {
    let is_whole = |host: &str| {
        !host.rsplit(']').next().unwrap_or(host).contains(':') && host.matches('[').count() == host.matches(']').count()
    };
    let host = pattern.rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && is_whole(host));
    let host = host.map_or(pattern, |(host, _)| host);
    host.strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .filter(|ip| ip.parse::<Ipv6Addr>().is_ok())
        .unwrap_or(host)
}

/// Expands ranges such as `web[01:03]`, `db-[a:c]` and `n[0:8:2]`.
fn expand(pattern: &str, most: usize) -> Result<Vec<String>, &'static str> {
    const MALFORMED: &str = "a range is written [01:20], [a:f] or [0:20:2]";
    let Some((before, rest)) = pattern.split_once('[') else {
        return if most == 0 { Err(TOO_MANY_HOSTS) } else { Ok(vec![pattern.to_owned()]) };
    };
    let (range, after) = rest.split_once(']').ok_or(MALFORMED)?;
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0).ok_or(MALFORMED)?),
        _ => return Err(MALFORMED),
    };
    let first = if first.is_empty() { "0" } else { first };
    let width = if first.starts_with('0') { first.len() } else { 0 };
    let parts: Box<dyn Iterator<Item = String>> =
        match (first.parse::<u32>(), last.parse::<u32>(), first.as_bytes(), last.as_bytes()) {
            (Ok(first), Ok(last), ..) if first <= last => {
                Box::new((first..=last).step_by(step).map(|number| format!("{number:0width$}")))
            }
            (Err(_), Err(_), [first], [last]) if first <= last => Box::new(
                (*first..=*last)
                    .filter(u8::is_ascii_alphabetic)
                    .step_by(step)
                    .map(|letter| char::from(letter).to_string()),
            ),
            _ => return Err(MALFORMED),
        };
    let endings = expand(after, most)?;
    let names = parts.flat_map(|part| endings.iter().map(move |ending| format!("{before}{part}{ending}")));
    Some(names.take(most + 1).collect::<Vec<_>>()).filter(|names| names.len() <= most).ok_or(TOO_MANY_HOSTS)
}
