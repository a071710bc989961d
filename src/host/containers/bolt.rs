//! Reads BoltDB, in which containerd and the older Podman keep their state. The crates for it lock the file or map it,
//! and trust its pages. Here every offset is checked, since a user may have written the file.

use std::collections::HashSet;

use super::store::Pages;
use crate::host::Cause;

const MAGIC: u32 = 0xED0C_DAED;
const PAGE_HEADER_BYTES: usize = 16;
const ELEMENT_BYTES: usize = 16;
const BUCKET_HEADER_BYTES: usize = 16;
/// A meta page's fields, the last eight bytes of which are the checksum of the others.
const META_BYTES: usize = 64;
const BRANCH_PAGE: u16 = 1;
const LEAF_PAGE: u16 = 2;
const IS_BUCKET: u32 = 1;
const MAX_ENTRIES: usize = 100_000;

pub(super) struct Database<'f> {
    file: &'f dyn Pages,
    page_bytes: u64,
    root_page: u64,
}

/// A bucket that has not been read yet: the value that its parent holds for it.
#[derive(Clone, Copy)]
pub(super) struct Bucket<'e>(&'e [u8]);

struct Entry {
    key: Vec<u8>,
    value: Vec<u8>,
    is_bucket: bool,
}

/// What a bucket holds, in the order of the keys.
#[derive(Default)]
pub(super) struct Entries(Vec<Entry>);

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Cause> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Cause::Malformed)
}

fn u16_at(bytes: &[u8], offset: usize) -> Result<u16, Cause> {
    field(bytes, offset).map(u16::from_ne_bytes)
}

fn u32_at(bytes: &[u8], offset: usize) -> Result<u32, Cause> {
    field(bytes, offset).map(u32::from_ne_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Result<u64, Cause> {
    field(bytes, offset).map(u64::from_ne_bytes)
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

struct Meta {
    page_bytes: u64,
    root_page: u64,
    transaction: u64,
}

impl Meta {
    fn read(file: &dyn Pages, offset: u64) -> Result<Self, Cause> {
        let meta = file.read(offset + PAGE_HEADER_BYTES as u64, META_BYTES)?;
        let page_bytes = u64::from(u32_at(&meta, 8)?);
        let is_valid = u32_at(&meta, 0)? == MAGIC && u64_at(&meta, 56)? == fnv1a(&meta[..56]);
        if !is_valid || !(512..=65_536).contains(&page_bytes) {
            return Err(Cause::Malformed);
        }
        Ok(Self { page_bytes, root_page: u64_at(&meta, 16)?, transaction: u64_at(&meta, 48)? })
    }
}

impl<'f> Database<'f> {
    /// The first two pages describe the last two transactions, and the later one that is whole counts.
    pub fn open(file: &'f dyn Pages) -> Result<Self, Cause> {
        let first = Meta::read(file, 0);
        let second = Meta::read(file, first.as_ref().map_or(procfs::page_size(), |meta| meta.page_bytes));
        let Meta { page_bytes, root_page, .. } = match (first, second) {
            (Ok(first), Ok(second)) if second.transaction > first.transaction => second,
            (first, second) => first.or(second)?,
        };
        Ok(Self { file, page_bytes, root_page })
    }

    pub fn top(&self) -> Result<Entries, Cause> {
        self.tree(self.root_page)
    }

    pub fn entries(&self, Bucket(value): Bucket) -> Result<Entries, Cause> {
        match u64_at(value, 0)? {
            // A small bucket has no page of its own, and follows its header.
            0 => {
                let mut entries = Entries::default();
                entries.add_leaf(value.get(BUCKET_HEADER_BYTES..).ok_or(Cause::Malformed)?)?;
                Ok(entries)
            }
            root_page => self.tree(root_page),
        }
    }

    /// What the bucket of this name holds. One that does not exist holds nothing.
    pub fn below(&self, parent: &Entries, name: &str) -> Result<Entries, Cause> {
        let bucket = parent.buckets().find(|(key, _)| *key == name);
        bucket.map_or_else(|| Ok(Entries::default()), |(_, bucket)| self.entries(bucket))
    }

    fn tree(&self, root_page: u64) -> Result<Entries, Cause> {
        let (mut entries, mut waiting, mut seen) = (Entries::default(), vec![root_page], HashSet::new());
        while let Some(number) = waiting.pop() {
            if !seen.insert(number) || waiting.len() > MAX_ENTRIES {
                return Err(Cause::Malformed);
            }
            let page = self.page(number)?;
            if u16_at(&page, 8)? != BRANCH_PAGE {
                entries.add_leaf(&page)?;
                continue;
            }
            for index in (0..usize::from(u16_at(&page, 10)?)).rev() {
                waiting.push(u64_at(&page, PAGE_HEADER_BYTES + index * ELEMENT_BYTES + 8)?);
            }
        }
        Ok(entries)
    }

    /// Reads a page, with the pages that it overflows into.
    fn page(&self, number: u64) -> Result<Vec<u8>, Cause> {
        let offset = number.checked_mul(self.page_bytes).filter(|offset| *offset < 1 << 62).ok_or(Cause::Malformed)?;
        let mut page = self.file.read(offset, self.page_bytes as usize)?;
        if u64_at(&page, 0)? != number {
            return Err(Cause::Malformed);
        }
        let overflow_bytes = u64::from(u32_at(&page, 12)?) * self.page_bytes;
        if overflow_bytes > 0 {
            page.extend(self.file.read(offset + self.page_bytes, overflow_bytes as usize)?);
        }
        Ok(page)
    }
}

impl Entries {
    fn add_leaf(&mut self, page: &[u8]) -> Result<(), Cause> {
        if u16_at(page, 8)? != LEAF_PAGE {
            return Err(Cause::Malformed);
        }
        // Elements that overlap could make one page yield its bytes thousands of times.
        let mut bytes_left = page.len();
        for index in 0..usize::from(u16_at(page, 10)?) {
            let element = PAGE_HEADER_BYTES + index * ELEMENT_BYTES;
            let size_at = |offset| u32_at(page, element + offset).map(|size| size as usize);
            let (start, key_bytes, value_bytes) = (element + size_at(4)?, size_at(8)?, size_at(12)?);
            bytes_left = bytes_left.checked_sub(key_bytes + value_bytes).ok_or(Cause::Malformed)?;
            let both = page.get(start..start + key_bytes + value_bytes).ok_or(Cause::Malformed)?;
            let (key, value) = both.split_at(key_bytes);
            let is_bucket = u32_at(page, element)? & IS_BUCKET != 0;
            self.0.push(Entry { key: key.to_vec(), value: value.to_vec(), is_bucket });
        }
        if self.0.len() > MAX_ENTRIES { Err(Cause::TooLarge) } else { Ok(()) }
    }

    fn of_kind(&self, is_bucket: bool) -> impl Iterator<Item = (&str, &[u8])> {
        let entries = self.0.iter().filter(move |entry| entry.is_bucket == is_bucket);
        entries.filter_map(|entry| Some((str::from_utf8(&entry.key).ok()?, entry.value.as_slice())))
    }

    pub fn buckets(&self) -> impl Iterator<Item = (&str, Bucket<'_>)> {
        self.of_kind(true).map(|(key, value)| (key, Bucket(value)))
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.of_kind(false)
    }

    pub fn value(&self, key: &str) -> Option<&[u8]> {
        self.values().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.value(key).map(|value| String::from_utf8_lossy(value).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const PAGE: usize = 512;

    fn page(number: u64, kind: u16, count: u16, body: &[u8]) -> Vec<u8> {
        let mut page = [&number.to_ne_bytes()[..], &kind.to_ne_bytes(), &count.to_ne_bytes(), &[0; 4], body].concat();
        page.resize(PAGE, 0);
        page
    }

    fn meta(number: u64, root_page: u64, transaction: u64) -> Vec<u8> {
        let mut fields = [MAGIC, 2, PAGE as u32, 0].map(u32::to_ne_bytes).concat();
        fields.extend([root_page, 0, 0, 0, transaction].map(u64::to_ne_bytes).concat());
        fields.extend(fnv1a(&fields).to_ne_bytes());
        page(number, 4, 0, &fields)
    }

    fn leaf(number: u64, key: &str) -> Vec<u8> {
        let element = [0, 16, key.len() as u32, 1].map(u32::to_ne_bytes).concat();
        page(number, LEAF_PAGE, 1, &[&element, key.as_bytes(), b"v"].concat())
    }

    /// The later transaction has the tree at page 4, with these children, and the earlier one has page 2 alone.
    fn file(children: [u64; 2]) -> Vec<u8> {
        let branch = page(4, BRANCH_PAGE, 2, &[0, children[0], 0, children[1]].map(u64::to_ne_bytes).concat());
        [meta(0, 2, 6), meta(1, 4, 7), leaf(2, "a"), leaf(3, "b"), branch].concat()
    }

    fn keys(file: &[u8]) -> Result<String, Cause> {
        Ok(Database::open(&file)?.top()?.values().map(|(key, _)| key).collect())
    }

    #[test]
    fn the_latest_whole_transaction_counts() {
        let mut file = file([2, 3]);
        assert_eq!(keys(&file).unwrap(), "ab");
        file[PAGE + 40] ^= 1;
        assert_eq!(keys(&file).unwrap(), "a");
    }

    #[test]
    fn a_tree_that_loops_or_leaves_the_file_is_refused() {
        for children in [[2, 4], [2, 2], [2, 9], [2, u64::MAX], [0, 2]] {
            assert_eq!(keys(&file(children)), Err(Cause::Malformed), "{children:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn damage_yields_no_more_bytes_than_the_file_has(
            damage in prop::collection::vec((2..5usize, 0..48usize, any::<u8>()), 1..6),
        ) {
            let mut file = file([2, 3]);
            damage.into_iter().for_each(|(page, offset, byte)| file[page * PAGE + offset] = byte);
            prop_assert!(keys(&file).unwrap_or_default().len() <= file.len());
        }
    }
}
