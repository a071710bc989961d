//! What a condition may give for an address. Anything that no address could equal is refused, since `!=` would then
//! exclude nothing and seem to have worked.

use super::address::Address;
use super::{Field, Kind};
use crate::text::suggest::excerpt;

pub(super) fn parse(text: &str, field: &Field) -> Result<Address, String> {
    let has_sound_interface = text.split_once('%').is_none_or(|(_, name)| is_interface(name) && !name.contains('*'));
    Address::parse(text).filter(|_| has_sound_interface).ok_or_else(|| refusal(text, field))
}

/// Refuses a pattern with `*` that no address could match.
pub(super) fn check_wildcard(pattern: &str, field: &Field) -> Result<(), String> {
    let is_socket_field = field.kind == Kind::SocketAddress;
    let fits_a_name = pattern.starts_with('*') && !pattern.contains([',', ';', ':', ' ']);
    let fits_a_path = is_socket_field && (fits_a_name || is_socket_path(pattern));
    if fits_a_path || fits_an_ip(pattern, !is_socket_field) { Ok(()) } else { Err(refusal(pattern, field)) }
}

fn fits_an_ip(pattern: &str, may_have_prefix: bool) -> bool {
    let (ip, interface) = pattern.split_once('%').map_or((pattern, None), |(ip, name)| (ip, Some(name)));
    let has_only =
        |signs: &str| ip.chars().all(|c| c.is_ascii_digit() || signs.contains(c) || (may_have_prefix && c == '/'));
    // `*:80` is how ss writes a port, and is not meant as the end of an IPv6 address.
    let is_port = ip.strip_prefix("*:").is_some_and(|rest| rest.parse::<u16>().is_ok());
    (has_only(".*") || has_only("abcdef:*")) && !is_port && interface.is_none_or(is_interface)
}

fn is_interface(name: &str) -> bool {
    !name.is_empty() && !name.contains([',', ';', ':', '/', '%', ' '])
}

/// A path, or `@` and an abstract name. A relative one needs a slash, as Postfix's `private/smtp` has, to tell it from
/// a host's name.
pub(super) fn is_socket_path(text: &str) -> bool {
    let is_absolute = |text: &str| text.starts_with(['/', '@']);
    if is_absolute(text) {
        let mut later_items = text.split([',', ';', ' ']).skip(1);
        return !later_items.any(|item| is_absolute(item) || Address::parse(item).is_some());
    }
    let is_network = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit());
    text.starts_with(|c: char| c.is_alphabetic() || "._".contains(c))
        && !text.contains([',', ';', ':', ' '])
        && text.split_once('/').is_some_and(|(_, rest)| !is_network(rest))
}

fn refusal(text: &str, field: &Field) -> String {
    let name = &field.name;
    let advice = if text.contains([',', ';', ' ']) {
        format!("give one in each condition; for either-or write `{name} ~ ^(a|b)$`")
    } else if ["localhost", "loopback"].iter().any(|word| text.to_lowercase().contains(word)) {
        "loopback is 127.0.0.0/8 and ::1, each in a condition of its own".to_owned()
    } else {
        let path = if field.kind == Kind::SocketAddress { "; a Unix socket is /path, @name or `~ ^name$`" } else { "" };
        format!("write 192.0.2.1, 10.0.0.0/8 or fe80::/10, with no port; names are not resolved{path}")
    };
    format!("`{}` is not an address or a network ({advice})", excerpt(text))
}
