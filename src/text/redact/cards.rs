//! Payment card numbers.

use super::names::{is_id_name, is_name_byte};
use super::{Secrets, is_in_list, tail};

/// How numbers are printed on cards.
const GROUPINGS: [&[usize]; 4] = [&[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 6, 5], &[4, 6, 4]];
const UNITS: &str = "b bytes kb kib ns us ms blocks sectors cycles";
/// ZFS names a missing disk by a long decimal number, and `zpool status` prints one of these words after it.
const ZFS_STATES: &str = "unavail faulted offline removed degraded online";

pub(super) fn find(text: &str, secrets: &mut Secrets) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while let Some(start) = (at..bytes.len()).find(|at| bytes[*at].is_ascii_digit()) {
        at = start + digits_at(bytes, start);
        let end = match at - start {
            4 => GROUPINGS
                .iter()
                .filter_map(|groups| end_of_groups(bytes, start, groups))
                .find(|end| is_card_number(&bytes[start..*end])),
            13..=19 => Some(at).filter(|end| is_card_number(&bytes[start..*end])),
            _ => None,
        };
        if let Some(end) = end.filter(|end| is_meant_as_card(tail(&text[..start]), &text[start..*end], &text[*end..])) {
            secrets.push(start..end);
            at = end;
        }
    }
}

fn digits_at(bytes: &[u8], start: usize) -> usize {
    bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}

fn end_of_groups(bytes: &[u8], start: usize, groups: &[usize]) -> Option<usize> {
    let separator = bytes.get(start + 4).filter(|byte| b" -+".contains(byte))?;
    groups[1..].iter().try_fold(start + 4, |end, length| {
        (bytes.get(end) == Some(separator) && digits_at(bytes, end + 1) == *length).then_some(end + 1 + length)
    })
}

/// Whether the number has a card network's first digits and length, and Luhn's check digit.
fn is_card_number(written: &[u8]) -> bool {
    let digits: Vec<u32> = written.iter().filter_map(|byte| char::from(*byte).to_digit(10)).collect();
    let lengths = match digits.iter().take(4).fold(0, |number, digit| number * 10 + digit) {
        4000..=4999 => 13..=19,
        2200..=2204 | 3528..=3589 | 6011 | 6200..=6299 | 6440..=6599 => 16..=19,
        2221..=2720 | 5018 | 5020 | 5038 | 5100..=5599 | 6304 | 6759..=6763 => 16..=16,
        3400..=3499 | 3700..=3799 => 15..=15,
        3000..=3059 | 3600..=3699 | 3800..=3999 => 14..=16,
        _ => return false,
    };
    let weighted = |(place, digit): (usize, &u32)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    lengths.contains(&digits.len()) && digits.iter().rev().enumerate().map(weighted).sum::<u32>() % 10 == 0
}

/// One long number in ten passes the check, so what stands around it decides.
fn is_meant_as_card(before: &str, number: &str, after: &str) -> bool {
    let after = super::head(after);
    if before.ends_with(|c: char| c.is_ascii_alphanumeric()) || after.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return false;
    }
    let label = before.rsplit(|c: char| !(c.is_ascii() && is_name_byte(c as u8))).find(|word| !word.is_empty());
    let label = label.unwrap_or_default();
    if label.to_ascii_lowercase().contains("card") || is_in_list("pan cc ccn ccnum visa mastercard amex", label) {
        return true;
    }
    let starts_with_alphanumeric = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_part_of_name = before.ends_with(['.', '-', '_', '/'])
        || after.strip_prefix(['.', '-', '_', '/']).is_some_and(starts_with_alphanumeric);
    let is_amount =
        after.split_whitespace().next().is_some_and(|word| is_in_list(UNITS, super::prose::trim_punctuation(word)));
    let is_grouped = !number.bytes().all(|byte| byte.is_ascii_digit());
    // Hexadecimal dumps and tables of counters are groups of four too.
    let is_in_row = is_grouped && label.len() == 4 && label.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_zfs_guid = mentions_zfs(before)
        || after
            .split_whitespace()
            .next()
            .is_some_and(|word| is_in_list(ZFS_STATES, word) && !word.contains(char::is_lowercase));
    let is_id = is_id_name(label) || is_zfs_guid;
    !is_part_of_name && !is_in_row && (is_grouped || ((14..=16).contains(&number.len()) && !is_amount && !is_id))
}

pub(super) fn mentions_zfs(text: &str) -> bool {
    tail(text)
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| matches!(word, "zpool" | "zdb" | "zinject" | "vdev"))
}
