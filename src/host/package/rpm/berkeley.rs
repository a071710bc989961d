//! A Berkeley DB hash file, as up to RHEL 8. Its pages are read in order, so the hashing does not matter.

use super::{Database, MAX_HEADER_BYTES, bytes_at};
use crate::host::Cause;

const HASH_MAGIC: u32 = 0x0006_1561;
const PAGE_HEADER_BYTES: usize = 26;
/// The two types of page that hold keys and values: unsorted and sorted.
const HASH_PAGE_TYPES: [u8; 2] = [2, 13];
const INLINE: u8 = 1;
const OFF_PAGE: u8 = 3;

/// Numbers are in the byte order of the machine that wrote them.
fn u32_at(bytes: &[u8], offset: usize) -> Result<u32, Cause> {
    bytes_at(bytes, offset).map(u32::from_ne_bytes)
}

fn u16_at(bytes: &[u8], offset: usize) -> Result<usize, Cause> {
    bytes_at(bytes, offset).map(|bytes| u16::from_ne_bytes(bytes).into())
}

pub(super) fn each_header(database: &Database, each: &mut dyn FnMut(&[u8])) -> Result<(), Cause> {
    let meta = database.read(0, 36)?;
    let (page_bytes, last_page) = (u32_at(&meta, 20)?, u32_at(&meta, 32)?);
    if u32_at(&meta, 12)? != HASH_MAGIC || !(512..=65_536).contains(&page_bytes) {
        return Err(Cause::Malformed);
    }
    let read_page = |number: u32| database.read(u64::from(number) * u64::from(page_bytes), page_bytes as usize);
    for number in 1..=last_page {
        let page = read_page(number)?;
        if !HASH_PAGE_TYPES.contains(&page[PAGE_HEADER_BYTES - 1]) {
            continue;
        }
        // Items fill the page from its end, so a value ends where its key starts.
        let start_of = |item: usize| u16_at(&page, PAGE_HEADER_BYTES + 2 * item);
        for pair in 0..u16_at(&page, 20)? / 2 {
            let (key, value) = (start_of(2 * pair)?, start_of(2 * pair + 1)?);
            match page.get(value..key).ok_or(Cause::Malformed)? {
                // Record zero is a counter.
                _ if u32_at(&page, key + 1)? == 0 => {}
                [INLINE, header @ ..] => each(header),
                item @ [OFF_PAGE, ..] => each(&overflow(u32_at(item, 4)?, u32_at(item, 8)? as usize, read_page)?),
                _ => return Err(Cause::Malformed),
            }
        }
    }
    Ok(())
}

/// Reads a value that is stored in a chain of overflow pages.
fn overflow(
    mut number: u32,
    length: usize,
    read_page: impl Fn(u32) -> Result<Vec<u8>, Cause>,
) -> Result<Vec<u8>, Cause> {
    if length > MAX_HEADER_BYTES {
        return Err(Cause::TooLarge);
    }
    let mut value = Vec::new();
    while value.len() < length {
        let page = read_page(number)?;
        let piece = page.get(PAGE_HEADER_BYTES..PAGE_HEADER_BYTES + u16_at(&page, 22)?);
        value.extend(piece.filter(|piece| number != 0 && !piece.is_empty()).ok_or(Cause::Malformed)?);
        number = u32_at(&page, 16)?;
    }
    Ok(value)
}
