//! An rpm header: a count, a length, an index of tags, and their data. Numbers are big-endian.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;

use super::bytes_at;
use crate::host::package::files::{Algorithm, Content, IsWanted, ShippedFile};
use crate::host::package::{InstallTime, Package, kernel};

const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const SUMMARY: u32 = 1004;
const INSTALL_TIME: u32 = 1008;
const SIZE: u32 = 1009;
const ARCHITECTURE: u32 = 1022;
const SOURCE_RPM: u32 = 1044;
const DIRECTORY_INDEXES: u32 = 1116;
const FILE_NAMES: u32 = 1117;
const DIRECTORY_NAMES: u32 = 1118;
const LONG_SIZE: u32 = 5009;
const FILE_STATES: u32 = 1029;
const FILE_DIGESTS: u32 = 1035;
const FILE_LINKS: u32 = 1036;
const FILE_FLAGS: u32 = 1037;
const FILE_VERIFY_FLAGS: u32 = 1045;
const DIGEST_ALGORITHM: u32 = 5011;

const IS_CONFIG: u32 = 1;
/// The package owns the path, and ships nothing for it.
const IS_GHOST: u32 = 1 << 6;
const VERIFY_DIGEST: u32 = 1;
const VERIFY_LINK: u32 = 1 << 2;

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes_at(bytes, offset).ok().map(u32::from_be_bytes)
}

struct Header<'h> {
    index: &'h [u8],
    data: &'h [u8],
}

impl<'h> Header<'h> {
    fn of(bytes: &'h [u8]) -> Option<Self> {
        let (index, data) = bytes.get(8..)?.split_at_checked((word(bytes, 0)? as usize).checked_mul(16)?)?;
        Some(Self { index, data })
    }

    /// The data from the tag's first value on, and the number of its values.
    fn values(&self, tag: u32) -> Option<(&'h [u8], usize)> {
        // An entry is a tag, a type, an offset and a count.
        let entry = self.index.chunks(16).find(|entry| word(entry, 0) == Some(tag))?;
        Some((self.data.get(word(entry, 8)? as usize..)?, word(entry, 12)? as usize))
    }

    fn strings(&self, tag: u32) -> impl Iterator<Item = &'h [u8]> + use<'h> {
        let (data, count) = self.values(tag).unwrap_or_default();
        data.split(|byte| *byte == 0).take(count)
    }

    fn numbers(&self, tag: u32) -> impl Iterator<Item = u32> + use<'h> {
        let (data, count) = self.values(tag).unwrap_or_default();
        data.as_chunks().0.iter().take(count).map(|bytes| u32::from_be_bytes(*bytes))
    }

    fn text(&self, tag: u32) -> Option<String> {
        self.strings(tag).next().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// The directory and the name of each file.
    fn files(&self) -> impl Iterator<Item = (&'h [u8], &'h [u8])> + use<'h> {
        let directories: Vec<&[u8]> = self.strings(DIRECTORY_NAMES).collect();
        let directory = move |index: u32| directories.get(index as usize).copied().unwrap_or_default();
        self.numbers(DIRECTORY_INDEXES).map(directory).zip(self.strings(FILE_NAMES))
    }
}

/// The package's files that have one of the wanted names.
pub(super) fn shipped_files(header: &[u8], is_wanted: IsWanted) -> Option<Vec<ShippedFile>> {
    let header = Header::of(header)?;
    let package = header.text(NAME)?;
    // The numbers are OpenPGP's.
    let algorithm = match header.numbers(DIGEST_ALGORITHM).next() {
        None | Some(1) => Some(Algorithm::Md5),
        Some(2) => Some(Algorithm::Sha1),
        Some(8) => Some(Algorithm::Sha256),
        Some(9) => Some(Algorithm::Sha384),
        Some(10) => Some(Algorithm::Sha512),
        Some(_) => None,
    };
    let (mut digests, mut links) = (header.strings(FILE_DIGESTS), header.strings(FILE_LINKS));
    let (mut all_flags, mut verified) = (header.numbers(FILE_FLAGS), header.numbers(FILE_VERIFY_FLAGS));
    let mut states = header.values(FILE_STATES).into_iter().flat_map(|(data, count)| data.iter().take(count));
    let file = |(directory, name): (&[u8], &[u8])| {
        let (digest, link) = (digests.next().unwrap_or_default(), links.next().unwrap_or_default());
        let (flags, verified) = (all_flags.next().unwrap_or(0), verified.next().unwrap_or(u32::MAX));
        // In any other state the file was left out, or another package's has replaced it.
        if states.next().is_some_and(|state| *state != 0) || !is_wanted(name) {
            return None;
        }
        let content = if flags & IS_GHOST != 0 {
            None
        } else if !digest.is_empty() && verified & VERIFY_DIGEST != 0 {
            algorithm.map(|algorithm| Content::Digest(algorithm, String::from_utf8_lossy(digest).into_owned()))
        } else {
            (!link.is_empty() && verified & VERIFY_LINK != 0).then(|| Content::Link(OsStr::from_bytes(link).into()))
        };
        let path = OsStr::from_bytes(&[directory, name].concat()).into();
        Some(ShippedFile { package: package.clone(), path, is_configuration: flags & IS_CONFIG != 0, content })
    };
    Some(header.files().filter_map(file).collect())
}

pub(super) fn parse(header: &[u8]) -> Option<Package> {
    let header = Header::of(header)?;
    let is_kernel_image = |(directory, name)| {
        str::from_utf8(directory).is_ok_and(kernel::is_image_directory)
            && str::from_utf8(name).is_ok_and(kernel::is_image_name)
    };
    let may_have_image =
        header.strings(DIRECTORY_NAMES).any(|name| str::from_utf8(name).is_ok_and(kernel::is_image_directory));
    let (text, number) = (|tag| header.text(tag), |tag| header.numbers(tag).next());
    let epoch = number(EPOCH).map(|epoch| format!("{epoch}:")).unwrap_or_default();
    let long_size = header.values(LONG_SIZE).and_then(|(bytes, _)| bytes_at(bytes, 0).ok()).map(u64::from_be_bytes);
    let installed = number(INSTALL_TIME).and_then(|time| Timestamp::from_second(time.into()).ok());
    Some(Package {
        version: Some(format!("{epoch}{}-{}", text(VERSION)?, text(RELEASE)?)),
        architecture: text(ARCHITECTURE),
        size_bytes: long_size.or(number(SIZE).map(u64::from)),
        source: text(SOURCE_RPM).and_then(|file| file.rsplitn(3, '-').nth(2).map(str::to_owned)),
        summary: text(SUMMARY),
        installed: installed.map_or(InstallTime::Unknown, InstallTime::At),
        has_kernel_image: may_have_image && header.files().any(is_kernel_image),
        ..Package::of("rpm", text(NAME)?)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn header(tags: &[(u32, &str)]) -> Vec<u8> {
        let (mut index, mut data) = (Vec::new(), Vec::new());
        for (tag, text) in tags {
            index.extend([*tag, 6, data.len() as u32, 1].map(u32::to_be_bytes).concat());
            data.extend(text.bytes().chain([0]));
        }
        [[tags.len() as u32, data.len() as u32].map(u32::to_be_bytes).concat(), index, data].concat()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_header_is_read_and_no_damage_to_it_panics(
            name in "[a-z-]{1,9}",
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
            end in any::<prop::sample::Index>(),
        ) {
            let source = format!("{name}-1.2-3.src.rpm");
            let mut bytes = header(&[(RELEASE, "3"), (NAME, &name), (VERSION, "1.2"), (SOURCE_RPM, &source)]);
            let package = parse(&bytes).unwrap();
            prop_assert_eq!((&package.name, package.source.as_ref()), (&name, Some(&name)));
            prop_assert_eq!(package.version.as_deref(), Some("1.2-3"));
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            parse(&bytes);
            shipped_files(&bytes, &|_| true);
            parse(&bytes[..end.index(bytes.len())]);
        }
    }
}
