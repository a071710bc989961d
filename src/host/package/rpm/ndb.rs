//! rpm's own format, which SUSE uses: pages of slots, each pointing at a header. Numbers are little-endian.

use super::{Database, bytes_at};
use crate::host::Cause;

const PAGE_BYTES: usize = 4096;
/// The size of a slot, of what precedes a header, and of the blocks that offsets are counted in.
const BLOCK_BYTES: usize = 16;

pub(super) fn each_header(database: &Database, each: &mut dyn FnMut(&[u8])) -> Result<(), Cause> {
    let word = |bytes: &[u8], index: usize| bytes_at(bytes, index * 4).map(u32::from_le_bytes);
    let block_with_magic = |offset: u64, magic: &[u8]| {
        let block = database.read(offset, BLOCK_BYTES)?;
        if block.starts_with(magic) { Ok(block) } else { Err(Cause::Malformed) }
    };
    let slot_pages = word(&block_with_magic(0, b"RpmP")?, 3)? as usize;
    // The file's own header takes the place of two slots.
    for slot in database.read(0, slot_pages.saturating_mul(PAGE_BYTES))?.chunks(BLOCK_BYTES).skip(2) {
        let offset = u64::from(word(slot, 2)?) * BLOCK_BYTES as u64;
        if offset > 0 {
            let length = word(&block_with_magic(offset, b"BlbS")?, 3)?;
            each(&database.read(offset + BLOCK_BYTES as u64, length as usize)?);
        }
    }
    Ok(())
}
